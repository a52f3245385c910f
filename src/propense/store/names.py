"""The names under which a model file holds each record's fields.

A record's stored names stand in the order of its fields, so a field can be renamed in the code without changing the
format. Adding, removing or reordering fields does change it: state the new names here, and extend the migration. A
record that is not listed is stored under the names of its fields, but a test demands that every record of a model is.
"""

from collections.abc import Mapping

STORED_NAMES: Mapping[str, str] = {
    # activity
    "ActivityState": (
        "layout question vocabulary features known_actions days_needed learner forecaster rule segments usual_parts "
        "training health tables accounts lapse usual_risk"
    ),
    "ActivityTrainingInfo": (
        "events users first_day last_day typical_gap split snapshots snapshots_used rate test test_totals cycle "
        "longest_absence"
    ),
    "Attribute": "column values median known_share",
    "Backbone": "r alpha a b",
    "EventColumns": (
        "timezone date_order decimal encoding user time clock action count amount quantity price status currency "
        "currency_code all_visits users_time"
    ),
    "FeatureSpec": "first_day horizon actions has_amounts has_clock attributes left_out leaks",
    "Forecaster": "scaler predictor size horizon seasons future interval",
    "Future": "week backbone curve values",
    "LapseSpec": "window measure",
    "RecencyRule": "knots knot_log_odds",
    "ReturnCurve": "knots models",
    "Seasons": "levels",
    "Segments": "features means spread centres names",
    "Split": "train valid test",
    "SplitPart": "first_day last_day low high",
    "TargetSpec": "horizon target_actions passive_actions active_within target",
    "TotalInterval": "chances ratios",
    "UsualRisk": "attributions value",
    "ValueModel": "measure n_days learned_days mean_size size_weights active_share weights",
    "Week": "levels",
    # clicks
    "ClickState": (
        "schema learner keep_negatives encoder predictor has_state usual_parts training health tables accounts"
    ),
    "ClickTrainingInfo": "rows clicks rows_used last_minute split is_online collapsed_regions test validation_rows",
    "HourlyCounts": "hours impressions clicks",
    "Schema": (
        "label time group user item users_time fields notation viewer trusted tolerance default_positions clock "
        "weighting label_delay ripe_until recent_hours"
    ),
    "Weighting": "weight impressions is_totals unit negatives_kept",
    # core
    "CsrMatrix": "starts columns values",
    # encoding
    "Counters": "index sums rate period minute",
    "Encoder": "fields scales crosses index feedback dense_items sparse_feedback first_sources n_sparse_crosses",
    "FeatureIndex": "fingerprints hash_bits hashed_roles",
    "Field": "column kind table role separators",
    "NumberScale": "unit centre spread edges",
    "Tolerance": "strict unreadable with_hours",
    # health
    "Finding": "check level text advice",
    "Health": "findings features",
    # io
    "InputAccount": "files n_files skipped encodings rows_used left_out columns",
    "ParseOptions": "timezone date_order decimal encoding",
    # learners
    "FMModel": "n_factors table top rate",
    "ForestModel": "trees n_features",
    "GBDTLRModel": "leaves linear",
    "GBDTModel": "linear trees",
    "Head": "regions cascade bias",
    "LeafEncoder": "columns halves",
    "LinearModel": "coef centre low high intercept",
    "MLPModel": "scaler layers",
    "MLRModel": "head table top steps lazy",
    "Scaler": "centre spread",
    "Steps": "rate floor l1 l21",
    "TreeEnsemble": "roots depths features thresholds children values",
    # match
    "ALSSource": "item_vectors ridge",
    "Attributes": "encoder",
    "GraphSource": "linear low_pass degrees",
    "InteractionColumns": (
        "timezone date_order decimal encoding user item time clock count label rating dislikes action quantity "
        "users_time order weighs_interest"
    ),
    "ListTarget": "next keep_seen",
    "MatchEvaluation": "users k source recall ndcg coverage gain table keep_seen",
    "MatchState": (
        "columns items item_rows item_attributes user_attributes clock source sources ranker training health tables "
        "accounts"
    ),
    "MatchTrainingInfo": "rows users last_time split seed test target repeat_share",
    "MLRSource": "gates experts n_items",
    "NeighbourSource": "similar",
    "PopularSource": "shares",
    "RepeatSource": "repeat_rates",
    "SequenceSource": "weights",
    "Sources": "members follows_user scorers",
    "Weights": "items input recurrent output",
    # metrics
    "Estimate": "value low high",
    "Metrics": (
        "rows users positives observed predicted log_loss normalised_entropy brier predicted_over_observed "
        "calibration_error auc gauc pr_auc pr_auc_negative break_even lift accuracy precision recall f_beta "
        "rule_log_loss rule_auc gain same_day_z"
    ),
    "RegressionMetrics": "mean_value mean_expected mse mae rule_mse rule_mae last_period_mse bgnbd_mse mse_gain",
    # training
    "CalibratedEnsemble": "members shares calibration",
    "Calibration": "slope intercept knots_in knots_out",
    "ConditionalMeanModel": "model in_units least",
    "DenseModel": "scaler predictor",
    "LearnerConfig": "model solver calibration parameters seed members tune",
}
