"""Who a caller is, what it may use, and what it owes."""
