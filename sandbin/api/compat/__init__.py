"""Other services' protocols, each a translation over the same queue, quotas and limits."""
