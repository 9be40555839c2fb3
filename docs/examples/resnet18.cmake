set(tested OFF) # it needs pretrained weights: see tests/crosscheck/hub_examples.py
