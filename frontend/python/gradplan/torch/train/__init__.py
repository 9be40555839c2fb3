"""A whole training step, or an inference function, as one plan.

tracer.py turns a call into a functional ATen graph, and recorder.py turns that into an entry.
"""
