"""Rewrites of a primitive graph into a cheaper one."""
