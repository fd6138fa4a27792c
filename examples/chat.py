"""Chats with a language model, printing the answer as it is generated.

pip install "mlgraph[chat]"                     # for SmolLM2, also what export_smollm2.py needs
python examples/chat.py "Why is the sky blue?"
python examples/chat.py --precision int4        # a conversation: a line of input is a message
python examples/chat.py --model folder          # your own model, or a Hugging Face repository
"""

import argparse
import sys

from export_smollm2 import built

from onnx_frontend.generation import Chat

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("messages", nargs="*")
parser.add_argument("--model")
parser.add_argument("--precision", choices=("fp32", "int4"), default="fp32")
parser.add_argument("--max-tokens", type=int, default=256)
options = parser.parse_args()

chat = Chat(options.model or built(options.precision))
for message in options.messages or filter(None, map(str.strip, sys.stdin)):
    for text in chat.reply(message, max_tokens=options.max_tokens):
        print(text, end="", flush=True)
    print()
