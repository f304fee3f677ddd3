"""How a question reaches a confirmer, how answers are counted, and how a caller waits."""
