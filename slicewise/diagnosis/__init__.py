"""Why a pod waits, and what is wrong with an installation."""
