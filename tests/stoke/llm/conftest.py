from support.chat_server import serve  # noqa: F401
