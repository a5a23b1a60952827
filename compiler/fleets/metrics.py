"""The metrics of a fleet, of each of its pools and of each of its traffic classes."""

from infer.dsl.metrics import Metric

OF_A_FLEET = (
    Metric("fits", "", "Whether every class can meet its target in every period.", always=True, type="flag"),
    Metric("why", "", "The class that cannot be served, the period, and what ran out.", always=True, type="text"),
    Metric("chips", "", "Chips in the period that takes the most, spares included."),
    Metric("power", "W", "At the wall, in the period that takes the most.", needs="power"),
    Metric("utilization", "", "The day's work, over the most that the billed chips could do without any target."),
    Metric("monthly_cost", "USD", "All billed chips, for 730 hours.", needs="price"),
    Metric("monthly_revenue", "USD", "All tokens at their classes' tariffs, for 730 hours."),
    Metric("margin", "", "Gross margin: 1 - monthly_cost / monthly_revenue.", needs="price"),
    Metric("gap", "", "The share of the cost that lies above the solver's lower bound. At 0, no plan is cheaper."),
)

OF_A_POOL = (
    Metric("peak_replicas", "", "Replicas in its largest period, spares included. If disaggregated, those of decode."),
    Metric("mean_replicas", "", "Replicas over the day, spares included. If disaggregated, those of decode."),
    Metric("peak_prefill_replicas", "", "A disaggregated pool's prefill replicas in its largest period."),
    Metric("chips", "", "Billed chips in its largest period."),
    Metric("monthly_cost", "USD", "Its billed chips, for 730 hours.", needs="price"),
    Metric("utilization", "", "Its day's work, over the most that its billed chips could do without any target."),
)

OF_A_CLASS = (
    Metric("cost", "USD/Mtok", "Its share of the bill, idle time and spares too, over output tokens.", needs="price"),
    Metric("uncached_cost", "USD/Mtok", "Its cost for a prompt token that misses the prefix cache.", needs="price"),
    Metric("cached_cost", "USD/Mtok", "Its cost for a prompt token that hits the prefix cache.", needs="price"),
    Metric("output_cost", "USD/Mtok", "Its cost for an output token, with prefill left to the prompts.", needs="price"),
    Metric("monthly_cost", "USD", "Its share of the bill, by the replicas that it would need alone.", needs="price"),
    Metric("monthly_revenue", "USD", "Its tokens at its tariff, for 730 hours."),
    Metric("margin", "", "Its gross margin: 1 - monthly_cost / monthly_revenue.", needs="price"),
    Metric("ttft", "s", "Its mean TTFT in its worst period, with the spare nodes lost."),
    Metric("tpot", "s", "Its mean TPOT in its worst period, with the spare nodes lost."),
    Metric("attainment", "", "Its SLO attainment in its worst period, with the spare nodes lost."),
)
