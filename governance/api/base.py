"""The base classes of every route: authentication, paging, filters, strict input, idempotency."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

from django.db.models import Model, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls.converters import UUIDConverter
from django_filters import ChoiceFilter
from django_filters.rest_framework import DjangoFilterBackend
from rest_framework import serializers
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import UnsupportedMediaType
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.pagination import PageNumberPagination
from rest_framework.parsers import BaseParser
from rest_framework.permissions import IsAuthenticated
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from governance.access import shares, tokens
from governance.access.rate_limits import meter
from governance.api import idempotency, problems
from governance.api.bodies import JsonParser, SpooledRequest, body_of, spool
from governance.api.openapi import CarbonSchema
from governance.api.shares import take_share
from governance.models import Principal
from governance.refusals import Invalid

MAX_PAGE_SIZE = 1000
OPTIONAL: dict[str, Any] = {"required": False, "allow_null": True}

M = TypeVar("M", bound=Model)


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[Principal, None]:
        secret = tokens.bearer_secret(request.headers.get("Authorization", ""))
        principal = tokens.authenticate(secret)
        meter.count(principal)
        request.META[shares.CALLER] = principal
        return principal, None


class Pagination(PageNumberPagination):
    page_size = 100
    page_size_query_param = "page_size"
    max_page_size = MAX_PAGE_SIZE

    def get_page_size(self, request: Request) -> int:
        asked = request.query_params.get("page_size", str(self.page_size))
        if not (asked.isdecimal() and len(asked) < 5 and 0 < int(asked) <= MAX_PAGE_SIZE):
            raise Invalid(f"A page holds 1 to {MAX_PAGE_SIZE} results.", field="page_size")
        return int(asked)


class Negotiation(DefaultContentNegotiation):
    def select_parser(self, request: Request, parsers: Iterable[BaseParser]) -> BaseParser:
        if parser := super().select_parser(request, parsers):
            return parser
        taken = " or ".join(parser.media_type for parser in parsers)
        raise UnsupportedMediaType(request.content_type, f"Set Content-Type to {taken}.")


class FilterBackend(DjangoFilterBackend):
    """Refuses an unknown filter: ignoring a misspelt one would answer another question."""

    def filter_queryset(self, request: Request, queryset: Any, view: Any) -> Any:
        if view.action == "list" and (filters := self.get_filterset_class(view, queryset)):
            known = [*filters.base_filters, "page", "page_size"]
            if unknown := sorted(request.query_params.keys() - known):
                why = [f"There is no such filter. Use: {', '.join(known)}."]
                raise Invalid.of(dict.fromkeys(unknown, why))
        return super().filter_queryset(request, queryset, view)

    def get_filterset(self, request: Request, queryset: Any, view: Any) -> Any:
        if filters := super().get_filterset(request, queryset, view):
            for field in filters.form.fields.values():
                # Not one that picks a row, which could be another tenant's.
                if type(field) is ChoiceFilter.field_class:
                    _name_choices(field, dict(field.choices))
        return filters


class Input(serializers.Serializer[Any]):
    # No docstring: it would describe every body in the OpenAPI document.

    def get_fields(self) -> dict[str, Any]:
        fields = super().get_fields()
        for field in fields.values():
            if isinstance(field, serializers.ChoiceField):
                _name_choices(field, field.choices)
        return fields

    def to_internal_value(self, data: Any) -> Any:
        """Refuses a field that it does not know, since that is most often a misspelt one."""
        if isinstance(data, Mapping) and (unknown := data.keys() - self.fields.keys()):
            known = f"There is no such field. Use: {', '.join(self.fields) or 'none'}."
            raise serializers.ValidationError({name: [known] for name in sorted(unknown)})
        return super().to_internal_value(data)

    @classmethod
    def read(cls, data: Any) -> dict[str, Any]:
        serializer = cls(data=data)
        serializer.is_valid(raise_exception=True)
        return dict(serializer.validated_data)


def _name_choices(field: Any, choices: Iterable[object]) -> None:
    named = ", ".join(repr(str(choice)) for choice in choices if choice != "")
    field.error_messages["invalid_choice"] = f"That is no choice here. Use one of {named}."


def is_id(reference: str) -> bool:
    return bool(re.fullmatch(UUIDConverter.regex, reference.lower()))


def named(reference: str, field: str = "name") -> Q:
    """Matches a row by its id or, for text that is no UUID, by its name."""
    return Q(id=reference) if is_id(reference) else Q(**{field: reference})


class BaseViewSet(GenericViewSet[M]):
    # No docstring here or in the mixins below: it would describe routes in the OpenAPI document.

    authentication_classes = [BearerAuthentication]
    permission_classes = [IsAuthenticated]
    parser_classes = [JsonParser]
    content_negotiation_class = Negotiation
    renderer_classes = [JSONRenderer]
    pagination_class: type[Pagination] | None = Pagination
    filter_backends = [FilterBackend]
    schema = CarbonSchema()
    lookup_field = "id"
    lookup_value_converter = "uuid"

    @property
    def actor(self) -> Principal:
        assert isinstance(self.request.user, Principal)
        return self.request.user

    def created(self, instance: M, status: int = 201) -> Response:
        headers = {"Location": f"{self.request.path}/{instance.pk}"}
        return Response(self.get_serializer(instance).data, status, headers=headers)

    def initialize_request(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Request:
        stock: Any = super().initialize_request(request, *args, **kwargs)
        return SpooledRequest(
            request, stock.parsers, stock.authenticators, stock.negotiator, stock.parser_context
        )

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if "\x00" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            raise Invalid("The URL holds a NUL character.")
        if request.method == "PATCH" and hasattr(self, "patch"):
            self.receive_body(request)
        if request.method == "POST" and hasattr(self, "post"):
            self.receive_body(request)
            self.post: Callable[..., HttpResponse] = partial(self._post_once, self.post)
        if hasattr(self, str(request.method).lower()):
            take_share(request, self.actor)

    def receive_body(self, request: Request) -> None:
        spool(request)

    def handle_exception(self, exc: Exception) -> HttpResponse:  # type: ignore[override]
        return problems.render(exc)

    def _post_once(self, post: Callable[..., Any], request: Request, **kwargs: Any) -> HttpResponse:
        def answer() -> HttpResponse:
            try:
                response = self.finalize_response(request, post(request, **kwargs))
            except Exception as error:
                # Not raised through the key's transaction: a refusal may have recorded something.
                return problems.render(error)
            response.render()
            return response

        with body_of(request):
            return idempotency.idempotent(request, self.actor, answer)


class ReadOnlyViewSet(ListModelMixin, RetrieveModelMixin, BaseViewSet[M]):
    pass


class RolesOnly(BaseViewSet[M]):
    # For records that span tenants. Without a role, the list is empty and each id is 404.

    def get_queryset(self) -> QuerySet[M]:
        rows = super().get_queryset()
        return rows if self.actor.role else rows.none()


class SummaryViewSet(BaseViewSet[Any]):
    # Its `list` answers with one object.

    pagination_class = None
    filter_backends = []
