"""From a bound call to its plan: the route, each worker's share, and the stripes. Nothing here changes any state."""
