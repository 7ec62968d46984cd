from ._imap import Imap
from ._smtp import Smtp
from ._webhook import MailWebhook

__all__ = ["Imap", "MailWebhook", "Smtp"]
