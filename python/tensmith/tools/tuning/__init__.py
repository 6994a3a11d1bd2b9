"""Optional tuning: measures the cost model's top candidates inside the full model."""
