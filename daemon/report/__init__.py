"""`framedrift report`: one self-contained page about a run of results."""
