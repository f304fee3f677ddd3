"""The queue's front end in Slack, which `hitlguard slack` runs."""
