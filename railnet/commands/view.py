"""`railnet view`: draw one matrix or, without one, a fabric."""

from railnet.commands import fabric, traffic
from railnet.design.sources import has_source
from railnet.options.study import Study
from railnet.result import Result


def run(study: Study) -> Result:
    return traffic.run(study) if has_source(study) else fabric.run(study)
