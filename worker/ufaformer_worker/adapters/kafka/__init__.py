"""kafka-python, behind a producer, a reader of ranges and a group member. Nothing else imports it."""

from ufaformer_worker.adapters.kafka.admin import Admin
from ufaformer_worker.adapters.kafka.member import Member
from ufaformer_worker.adapters.kafka.producer import Producer
from ufaformer_worker.adapters.kafka.reader import Reader, require_topics

__all__ = ["Admin", "Member", "Producer", "Reader", "require_topics"]
