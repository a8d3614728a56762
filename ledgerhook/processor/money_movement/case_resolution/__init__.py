"""Case resolution: operator actions, policies, and the cases of dead-lettered jobs."""
