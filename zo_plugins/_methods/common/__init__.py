"""What every search shares: the protocol with the engine, and the working set of constraints."""
