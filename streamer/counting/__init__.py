"""Frames in, facts out: the ledger, the engine, and the arithmetic of every figure. No sockets and no SQL."""
