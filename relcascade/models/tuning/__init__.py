"""Fine-tunes one stage. `finetune.py` is the way in."""
