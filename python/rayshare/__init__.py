"""Writes rayshare's steps for Argo Workflows. Start with rayshare.hera."""
