"""Have Prefect post a message to a webhook whenever a training run fails, crashes or is refused.

    WEBHOOK_URL=https://chat.example/hook python deploy/alert.py

It makes an automation on the server at PREFECT_API_URL, in place of the one that it made before. The message is
the JSON object {"text": ...}, which the incoming webhooks of chat services take.
"""

import os

from prefect import get_client
from prefect.automations import Automation
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.events.actions import SendNotification
from prefect.events.schemas.automations import EventTrigger

NAME = "gaborflow-bad-night"


def alert(url: str) -> None:
    webhook = CustomWebhookNotificationBlock(
        name=NAME, url="{{url}}", json_data={"text": "{{subject}}: {{body}}"}, secrets={"url": url}
    )
    automation = Automation(
        name=NAME,
        trigger=EventTrigger(
            expect={f"prefect.flow-run.{state}" for state in ("Refused", "Failed", "Crashed")},
            match_related={"prefect.resource.role": "flow", "prefect.resource.name": "gaborflow-train"},
        ),
        actions=[
            SendNotification(
                block_document_id=webhook.save(NAME, overwrite=True),
                subject="Training on {{ flow_run.name }} ended as {{ flow_run.state.name }}",
                body="{{ flow_run.state.message }}",
            )
        ],
    )
    with get_client(sync_client=True) as client:
        for earlier in client.read_automations_by_name(NAME):
            client.delete_automation(earlier.id)
    automation.create()


if __name__ == "__main__":
    alert(os.environ["WEBHOOK_URL"])
