"""Who holds what on which card: row layouts, stores, the cards' accounts, their workers and the fleet."""
