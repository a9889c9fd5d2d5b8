"""What outlives the service and is checked without it: journal chains, manifests and case bundles."""
