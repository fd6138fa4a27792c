"""Generating text with a language model: `Generator` works on tokens, and `Chat` on messages."""

from onnx_frontend.generation.chat import Chat
from onnx_frontend.generation.generator import ContextFullError, Generator

__all__ = ["Chat", "ContextFullError", "Generator"]
