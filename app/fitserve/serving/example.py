"""The example that a new service can start with: Fisher's irises."""

import csv
from importlib.metadata import distribution

from sqlalchemy import select

from fitserve.registry.records import JobRecord
from fitserve.schemas.datasets import UploadOptions
from fitserve.schemas.keys import ADMIN
from fitserve.schemas.training import TrainRequest
from fitserve.serving.service import Service
from fitserve.tables.uploads import prepare_upload

MODEL = "iris"
JOB = "example"
# A dataset's id follows from its content, so the examples in /docs can name this one.
DATASET = "8a89a1bdae2f6f75effe5715"
ROW = {"sepal_length": 5.1, "sepal_width": 3.5, "petal_length": 1.4, "petal_width": 0.2}


def submit_example(service: Service) -> None:
    """Queue the example's job, unless the registry has ever had one."""
    with service.database.reading() as session:
        if session.scalar(select(JobRecord.id).limit(1)):
            return
    # Reading scikit-learn's copy as a file keeps that library out of the API's process.
    source = distribution("scikit-learn").locate_file("sklearn/datasets/data/iris.csv")
    header, *rows = csv.reader(source.read_text().splitlines())
    species = header[2:]
    lines = [[*ROW, "species"], *([*row[:-1], species[int(row[-1])]] for row in rows)]
    with service.settings.scratch_file() as path:
        path.write_text("".join(f"{','.join(line)}\n" for line in lines))
        upload = prepare_upload(path, UploadOptions(filename="iris.csv"), service.settings)
        request = TrainRequest(name=MODEL, target="species", algorithm="logistic")
        service.submit(request, upload, ADMIN, key=JOB, job_id=JOB)
