"""The routes of variables, connections, pools, workers and retention."""
