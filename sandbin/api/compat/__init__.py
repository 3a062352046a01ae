"""The APIs of other services ("peers"), translated onto sandbin's queue, quotas and limits."""
