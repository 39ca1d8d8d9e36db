"""Scripts that measure crossthreat against its peers. The notebooks beside them analyse sweeps."""
