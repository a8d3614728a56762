"""HTTP: the ingress, the admin API and the console."""
