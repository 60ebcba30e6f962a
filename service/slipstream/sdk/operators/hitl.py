"""Tasks that wait for a person's answer."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, ClassVar, NoReturn
from urllib.parse import urlencode

from msgspec import convert, to_builtins

from slipstream.common.words import storable
from slipstream.core.waits import ForAnswer, Wait
from slipstream.protocol.calls import Answer, AskPerson
from slipstream.sdk.authoring.operator import BaseOperator
from slipstream.sdk.exceptions import (
    AirflowOptionalProviderFeatureException,
    HITLRejectException,
    HITLTimeoutError,
)
from slipstream.sdk.operators.arguments import as_list
from slipstream.sdk.operators.branch import BranchMixIn, SkipMixin
from slipstream.sdk.params import ParamsDict
from slipstream.sdk.runtime.channel import ask
from slipstream.sdk.runtime.context import Context
from slipstream.sdk.runtime.instances import TaskInstance, page_url
from slipstream.sdk.runtime.reporting import say
from slipstream.sdk.runtime.waiting import now
from slipstream.sdk.triggers.base import StandardTrigger, TriggerEvent

_User = Mapping[str, str]
_Notifier = Callable[[Context], object]


class HITLTrigger(StandardTrigger):
    """Fires with the answer, or at the deadline with the defaults."""

    _sdk_arguments: ClassVar[tuple[str, ...]] = ("question", "timeout_datetime")

    def __init__(self, question: dict[str, Any], timeout_datetime: datetime | None) -> None:
        super().__init__()
        self.question = question
        self.timeout_datetime = timeout_datetime
        self._asked = convert(question, AskPerson)
        self._answer: Answer | None = None

    def _sdk_pending_wait(self) -> Wait | None:
        self._answer = ask(self._asked).answer
        if self._answer or (self.timeout_datetime and now() >= self.timeout_datetime):
            return None
        return ForAnswer(until=self.timeout_datetime, about=f"an answer to {self._asked.subject!r}")

    def _sdk_event(self) -> TriggerEvent:
        answer = self._answer
        if not (answer or self._asked.defaults):
            return TriggerEvent(
                {"error": "nobody answered in time, and there are no defaults", "error_type": "timeout"}
            )
        defaults = {name: param["value"] for name, param in json.loads(self._asked.params).items()}
        return TriggerEvent(
            {
                "chosen_options": list(answer.chosen if answer else self._asked.defaults),
                "params_input": defaults | (json.loads(answer.params) if answer else {}),
                "responded_at": answer.at if answer else now(),
                "responded_by_user": {"id": answer.by, "name": answer.by} if answer else None,
                "timedout": answer is None,
            }
        )


class HITLOperator(BaseOperator):
    """Asks a person to choose among `options` and to fill in `params`, and returns the answer."""

    template_fields: Collection[str] = ("subject", "body")

    def __init__(
        self,
        *,
        subject: str,
        options: Sequence[str],
        body: str | None = None,
        defaults: str | Sequence[str] | None = None,
        multiple: bool = False,
        params: Mapping[str, Any] | None = None,
        notifiers: Sequence[_Notifier] | _Notifier | None = None,
        assigned_users: _User | Sequence[_User] | None = None,
        response_timeout: timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        # `execution_timeout` was the earlier name for this
        if self.execution_timeout and not response_timeout:
            response_timeout, self.execution_timeout = self.execution_timeout, None
        self.subject = subject
        self.body = body
        self.options = options
        self.defaults = None if defaults is None else as_list(defaults)
        self.multiple = multiple
        given = ParamsDict(params).declared  # the form does not include the DAG's params
        self.params = ParamsDict({name: each for name, each in given.items() if not each.inherited_from})
        self.notifiers = [notifiers] if callable(notifiers) else list(notifiers or ())
        self.assigned_users = as_list(assigned_users, dict)
        self.response_timeout = response_timeout
        self.validate_options()
        self.validate_defaults()

    def _sdk_take_params_of(self, context: Mapping[str, Any]) -> None:
        """The params are the fields of the form, which the conf does not fill in."""

    def validate_options(self) -> None:
        options = self.options
        if not options or isinstance(options, str) or not all(isinstance(each, str) for each in options):
            raise ValueError(f"options must be a list of one or more strings, not {options!r:.100}")

    def validate_defaults(self) -> None:
        self.validate_chosen_options(self.defaults or [])
        if len(self.defaults or []) > 1 and not self.multiple:
            raise ValueError("more than one default needs multiple=True")

    def validate_chosen_options(self, chosen_options: Sequence[str]) -> None:
        for option in chosen_options:
            if option not in self.options:
                raise ValueError(f"{option!r} is not one of the options {list(self.options)}")

    def validate_params_input(self, params_input: Mapping[str, Any]) -> None:
        given = ParamsDict(self.params)
        given.merge(params_input)
        given.validate()

    def execute(self, context: Context) -> Any:
        question = AskPerson(
            subject=storable(self.subject),
            body=None if self.body is None else storable(self.body),
            options=tuple(self.options),
            defaults=tuple(self.defaults or ()),
            multiple=bool(self.multiple),
            params=self.params.described(),
            assigned_users=tuple(user["name"] for user in self.assigned_users),
        )
        ask(question)  # stores the question before the notifiers announce it
        for notifier in self.notifiers:
            notifier(context)
        deadline = now() + self.response_timeout if self.response_timeout else None
        self.defer(trigger=HITLTrigger(to_builtins(question), deadline), method_name="execute_complete")

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        if "error" in event:
            self.process_trigger_event_error(event)
        self.validate_chosen_options(event["chosen_options"])
        self.validate_params_input(event["params_input"])
        user = event["responded_by_user"]
        say(f"{user['name'] if user else 'The timeout'} chose {', '.join(event['chosen_options'])}.")
        answer = {name: value for name, value in event.items() if name != "timedout"}
        return answer | {"params_input": ParamsDict(self.params).typed(event["params_input"])}

    def process_trigger_event_error(self, event: dict[str, Any]) -> None:
        raise HITLTimeoutError(event["error"])

    def generate_link_to_ui(
        self,
        *,
        task_instance: TaskInstance,
        base_url: str | None = None,
        options: str | Sequence[str] | None = None,
        params_input: Mapping[str, Any] | None = None,
    ) -> str:
        chosen, ti = as_list(options), task_instance
        self.validate_chosen_options(chosen)
        if unknown := set(params_input or ()) - set(self.params):
            raise ValueError(f"{min(unknown)!r} is not one of the task's params")
        # As JSON, so that the page can tell the text "12" from the number.
        values = {
            name: json.dumps(value, ensure_ascii=False, default=str)
            for name, value in (params_input or {}).items()
        }
        query = {"_options": chosen, **values, "map_index": ti.map_index}
        return f"{page_url(ti, base_url)}/required_actions?{urlencode(query, doseq=True)}"

    @staticmethod
    def generate_link_to_ui_from_context(*, context: Context, **options: Any) -> str:
        task = context["task"]
        if not isinstance(task, HITLOperator):
            raise ValueError(f"the task {task.task_id!r} asks no question, so there is nothing to link to")
        return task.generate_link_to_ui(task_instance=context["ti"], **options)


class ApprovalOperator(HITLOperator, SkipMixin):
    """Asks for approval. A rejection skips its direct downstream tasks or all descendants, or fails it."""

    APPROVE = "Approve"
    REJECT = "Reject"

    def __init__(
        self, *, ignore_downstream_trigger_rules: bool = False, fail_on_reject: bool = False, **kwargs: Any
    ) -> None:
        if fixed := kwargs.keys() & {"options", "multiple"}:
            raise ValueError(f"ApprovalOperator takes no {min(fixed)!r}; use HITLOperator for other choices")
        super().__init__(options=[self.APPROVE, self.REJECT], multiple=False, **kwargs)
        self.ignore_downstream_trigger_rules = ignore_downstream_trigger_rules
        self.fail_on_reject = fail_on_reject

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        answer = super().execute_complete(context, event)
        if answer["chosen_options"] != [self.APPROVE]:
            if self.fail_on_reject:
                raise HITLRejectException("the request was rejected")
            self._sdk_skip_downstream(context["ti"], all_below=self.ignore_downstream_trigger_rules)
        return answer


class HITLBranchOperator(HITLOperator, BranchMixIn):
    """Follows the tasks that the chosen options name, themselves or through `options_mapping`."""

    def __init__(self, *, options_mapping: Mapping[str, str] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.options_mapping = options_mapping or {}
        self.validate_chosen_options(list(self.options_mapping))

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        chosen = super().execute_complete(context, event)["chosen_options"]
        return self.do_branch(context, [self.options_mapping.get(option, option) for option in chosen])


class HITLEntryOperator(HITLOperator):
    """Asks only for its params."""

    OK = "OK"

    def __init__(self, **kwargs: Any) -> None:
        if "options" not in kwargs:
            kwargs = {"options": [self.OK], "defaults": [self.OK]} | kwargs
        super().__init__(**kwargs)


def request_input(**question: Any) -> NoReturn:
    """Always raises. A DAG file may import it, as in Airflow 3.3, where calling it fails too."""
    raise AirflowOptionalProviderFeatureException("request_input() is not supported; use HITLOperator")
