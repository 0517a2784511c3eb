"""Handing installed models to the programs that serve them: one file per runtime, behind one protocol."""
