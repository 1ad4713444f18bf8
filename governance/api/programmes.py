"""The measured programmes, and the ratchet counts that feed them."""

from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.access.privileges import require_role
from governance.api.base import BaseViewSet, Input, SummaryViewSet
from governance.census.milestones.programmes import latest_reports
from governance.census.milestones.progress import progress, report_ratchets
from governance.models import RatchetReport


def _count() -> serializers.IntegerField:
    return serializers.IntegerField(min_value=0, max_value=2**31 - 1)


class RatchetCounts(Input):
    births, rows, perimeter = _count(), _count(), _count()


class RatchetReportSerializer(Input):
    repository = serializers.CharField(max_length=200)
    holds = serializers.BooleanField()
    files = _count()
    counts = RatchetCounts()
    at = serializers.DateTimeField(read_only=True)


class FigureSerializer(serializers.Serializer[Any]):
    value = serializers.IntegerField()
    total = serializers.IntegerField(allow_null=True, help_text="Null for a count that aims at 0.")


class PointSerializer(serializers.Serializer[Any]):
    at = serializers.DateTimeField()
    figure = FigureSerializer(allow_null=True)


class MilestoneSerializer(serializers.Serializer[Any]):
    key = serializers.CharField(source="milestone.key")
    title = serializers.CharField(source="milestone.title")
    meaning = serializers.CharField(source="milestone.meaning")
    state = serializers.ChoiceField(["done", "open", "unknown"])
    figure = FigureSerializer(allow_null=True)
    unknown_because = serializers.CharField(allow_null=True)
    trend = PointSerializer(many=True, help_text="Oldest first.")


class ProgrammeSerializer(serializers.Serializer[Any]):
    key = serializers.CharField()
    title = serializers.CharField()
    aim = serializers.CharField()
    milestones = MilestoneSerializer(many=True)


@extend_schema_serializer(many=False)
class ProgrammesSerializer(serializers.Serializer[Any]):
    programmes = ProgrammeSerializer(many=True)
    repositories = RatchetReportSerializer(many=True, help_text="The latest report of each.")


class ProgrammeViewSet(SummaryViewSet):
    @extend_schema(responses=ProgrammesSerializer)
    def list(self, request: Request) -> Response:
        """Each milestone as of the latest census or upload, with its trend. For roles only."""
        require_role(self.actor, "see the programmes")
        programmes = [vars(each) | {"milestones": made} for each, made in progress().items()]
        answer = {"programmes": programmes, "repositories": latest_reports()}
        return Response(ProgrammesSerializer(answer).data)


class RatchetReportViewSet(BaseViewSet[RatchetReport]):
    serializer_class = RatchetReportSerializer

    def create(self, request: Request) -> Response:
        """Takes the counts of `carbon ratchet check --upload`, from an operator."""
        report = report_ratchets(**RatchetReportSerializer.read(request.data), actor=self.actor)
        return Response(RatchetReportSerializer(report).data, 201)
