"""What the end-to-end tests stand on. conftest.py shows how it is used."""
from .audit import Audit
from .origins import Cut, Reply
from .process import REPOSITORY, free_port, need, need_module, need_root, wait_until
from .wire import Wire

__all__ = ["Audit", "Cut", "REPOSITORY", "Reply", "Wire", "free_port", "need", "need_module",
           "need_root", "wait_until"]
