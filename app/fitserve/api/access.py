"""What each route asks of a key. One that is not listed is for a key that may do everything."""

from fastapi import Request

from fitserve.errors import Forbidden
from fitserve.schemas.keys import Caller, Scope

_ROUTES: dict[Scope, str] = {
    "predict": """
        predict get_example infer infer_version invoke mlflow_version describe_server
        describe_model describe_version model_ready version_ready get_version_schema
    """,
    "read": """
        open_session make_link close_session
        list_datasets get_dataset get_rows download_dataset list_jobs get_job follow_job
        list_models get_model list_versions get_version get_rating_table get_history get_traffic
        export_version report_on_predictions get_report report_on_rows compare_versions get_plot
        get_live_report get_drift download_predictions get_figures get_card list_plots
    """,
    "train": """
        upload_dataset train retrain import_version predict_batch cancel_job put_alias
        post_outcomes
    """,
    "admin": """
        roll_back put_traffic delete_traffic delete_alias delete_version delete_model
        delete_dataset
    """,
}
SCOPE_OF = {name: scope for scope, names in _ROUTES.items() for name in names.split()}


async def authorize(request: Request) -> None:
    """Check the scope, and a model that the path names. The gate has checked the key itself."""
    caller: Caller | None = request.scope["caller"]
    if caller is None:
        return
    scope = SCOPE_OF.get(request.scope["route"].name)
    caller.require_scope(scope or "admin", "This route")
    if scope is None and caller.models is not None:
        raise Forbidden("This route needs a key that is not limited to some models.")
    for name in request.path_params.keys() & {"name", "model"}:
        caller.require_model(request.path_params[name])
