"""For an application that reads by itself: how to route, and reporting what its reads saw."""

from typing import Any

from django.utils.http import parse_etags, quote_etag
from drf_spectacular.utils import (
    OpenApiParameter,
    OpenApiResponse,
    extend_schema,
    extend_schema_serializer,
)
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import OPTIONAL, BaseViewSet, Input, SummaryViewSet
from governance.door.routing import Authority
from governance.door.routing_snapshot import routing_snapshot
from governance.models import Observation, ReadMode, Substrate
from governance.refusals import TooLarge
from governance.rollout.reported_reads import MAX_BATCH, Read, report_reads

SIDES = [Substrate.POSTGRES.value, Substrate.ICEBERG.value]
DAY_MS = 86_400_000


def _ids(help_text: str) -> serializers.ListField:
    child = serializers.CharField()
    return serializers.ListField(child=child, allow_null=True, help_text=help_text)


class PortFactsSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    strict = serializers.BooleanField()
    column_share = serializers.IntegerField()


class FlagGroupSerializer(serializers.Serializer[Any]):
    port = serializers.CharField(allow_null=True, help_text="Null for every port.")
    mode = serializers.ChoiceField(ReadMode.values)
    datasets = _ids("Null for every dataset.")


@extend_schema_serializer(many=False)
class RoutingSnapshotSerializer(serializers.Serializer[Any]):
    ports = PortFactsSerializer(many=True)
    flags = FlagGroupSerializer(many=True)
    covers = _ids("The tables that it can route: those that you may describe. Null for all.")


class ObservationInput(Input):
    id = serializers.UUIDField(help_text="Your own. One that is sent again is recorded once.")
    port = serializers.CharField(max_length=200)
    dataset = serializers.UUIDField()
    age_ms = serializers.IntegerField(min_value=0, help_text="How long ago the read was routed.")
    authority = serializers.ChoiceField([each.value for each in Authority])
    shadowed = serializers.BooleanField(required=False)
    routed_to = serializers.ChoiceField(SIDES)
    served_from = serializers.ChoiceField(SIDES, allow_null=True, help_text="Null if it failed.")
    postgres_ms = serializers.FloatField(min_value=0, max_value=DAY_MS, **OPTIONAL)
    iceberg_ms = serializers.FloatField(min_value=0, max_value=DAY_MS, **OPTIONAL)
    sides_agreed = serializers.BooleanField(help_text="If you read both sides.", **OPTIONAL)
    error = serializers.RegexField(
        r"^[A-Za-z0-9_.-]{1,100}$",
        help_text="The name of the error that Iceberg gave.",
        error_messages={"invalid": "Send only the error's name: its message may quote a row."},
        **OPTIONAL,
    )


class ObservationBatchInput(Input):
    observations = serializers.ListField(child=ObservationInput(), max_length=MAX_BATCH)

    def to_internal_value(self, data: Any) -> Any:
        """Checks the length first: DRF would validate every item before it."""
        sent = data.get("observations") if isinstance(data, dict) else None
        if isinstance(sent, list) and len(sent) > MAX_BATCH:
            why = f"A batch holds at most {MAX_BATCH} observations. Split it."
            raise TooLarge(why, field="observations")
        return super().to_internal_value(data)


class RefusedObservationSerializer(serializers.Serializer[Any]):
    id = serializers.UUIDField()
    code = serializers.ChoiceField(["unknown-port", "unknown-dataset", "too-old", "misrouted"])
    detail = serializers.CharField()


class ObservationReceiptSerializer(serializers.Serializer[Any]):
    recorded = serializers.IntegerField()
    repeated = serializers.IntegerField(help_text="Recorded before.")
    early = serializers.IntegerField(help_text="Not kept: before P2 only shadowed reads are.")
    refused = RefusedObservationSerializer(many=True)


class RoutingViewSet(SummaryViewSet):
    @extend_schema(
        operation_id="routing_retrieve",
        parameters=[OpenApiParameter("If-None-Match", location=OpenApiParameter.HEADER)],
        responses={200: RoutingSnapshotSerializer, 304: OpenApiResponse(description="Unchanged.")},
    )
    def list(self, request: Request) -> Response:
        """Ports and read flags, with an ETag. A dataset's own facts must be read afresh."""
        held = parse_etags(request.headers.get("If-None-Match", ""))
        with routing_snapshot(self.actor) as snapshot:
            tag = quote_etag(snapshot.version)
            headers = {"ETag": tag, "Cache-Control": "private, no-cache"}
            # A proxy that compresses an answer weakens its tag.
            if {tag, f"W/{tag}", "*"}.intersection(held):
                return Response(status=304, headers=headers)
            return Response(RoutingSnapshotSerializer(snapshot).data, headers=headers)


class ObservationViewSet(BaseViewSet[Observation]):
    @extend_schema(request=ObservationBatchInput, responses={200: ObservationReceiptSerializer})
    def create(self, request: Request) -> Response:
        """Reads that the application made by itself, as evidence for canaries. Safe to resend."""
        reads = [Read(**each) for each in ObservationBatchInput.read(request.data)["observations"]]
        return Response(ObservationReceiptSerializer(report_reads(reads, actor=self.actor)).data)
