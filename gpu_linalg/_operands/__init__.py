"""What an operation is given: the kinds of operand, and reading users' containers into them."""
