"""`ZOMinimaxSampler`: the hooks that Optuna calls."""

import contextlib
import threading
import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from zo_plugins._backend import Array, Backend, Floats, load_backend
from zo_plugins._problem.constraints import UNNAMED, ConstraintFamily, check_same_families, named_arrays
from zo_plugins._problem.estimates import estimates_in
from zo_plugins._problem.functions import IndexedConstraints, check_objective_count, read_indexed
from zo_plugins._problem.simulations import CaseSet, Digest, reshaped, shape_of
from zo_plugins._session import (
    UNCHECKED,
    FeasibilityChecker,
    Inspection,
    Sampling,
    Settings,
    Ticket,
    TrialInfo,
    check_front_method,
    label,
    plan_for_trial,
)
from zo_plugins._storage import encode, pack, unpack

from ._commit_log import CommitLog
from ._constraints import Source, TrialConstraints, constraints_of, largest_of, running_samplers, write_values
from ._curves import write_outlook
from ._known import Declared
from ._leads import leads_of
from ._parameters import Parameters, check_range, space_of
from ._storage import NAMED_KEY, NAMED_SUMMARY_KEY, SUMMARY_KEY, StudyStore, heads
from ._study_search import Functions, StudySearch, signed

_ONE_NUMBER = shape_of([ConstraintFamily(UNNAMED, [])])
_NONE = object()  # None may be a choice
_REMEMBERED_STUDIES = 8  # any other is reloaded from its storage


@dataclass
class _Attachment:
    """The sampler's in-memory state for one study. None of it needs to outlive the process."""

    store: StudyStore
    functions: Functions
    log: CommitLog
    checker: FeasibilityChecker | None
    lock: threading.RLock
    seed: int
    proposals: dict[int, tuple[Parameters | None, dict[str, Any]]] = field(default_factory=dict)
    families: dict[str, ConstraintFamily] = field(default_factory=dict)  # seen in trials that ended in this process
    latest: list[ConstraintFamily] = field(default_factory=list)
    shapes: dict[tuple[int, int], str] = field(default_factory=dict)  # the same, by `run_simulations` call and scenario

    def check_lengths(self, families: list[ConstraintFamily]) -> None:
        if families != self.latest:
            check_same_families(families, [self.families.setdefault(family.name, family) for family in families])
            self.latest = families

    def check_shapes(self, family: int, digest: Digest) -> None:
        for each in (each for each in digest.examples if not each.cause):
            if (known := self.shapes.setdefault((family, each.scenario), each.shape)) != each.shape:
                raise reshaped(each.name, known, each.shape)

    def plan(self, trial: FrozenTrial, family: int, cases: CaseSet) -> Inspection | Sampling | None:
        """Return the scenarios that the trial should run; None if this sampler has not chosen its parameters."""
        if self.functions.indexed:
            raise ValueError("Scenarios and Replications cannot be combined with IndexedConstraints.")
        with self.lock:
            search = self.log.search
            if trial.number not in self.proposals:
                return None
            session, ticket = (search.session, search.ticket(trial)) if search else (None, None)
            return plan_for_trial(session, ticket, family, cases, self.seed, trial.number)

    def needs_value(self, trial: FrozenTrial) -> bool:
        """Whether the trial is a probe or a check, of which no forecast would be of any use."""
        with self.lock:
            search = self.log.search
            ticket = search and search.ticket(trial)
            return bool(search and search.session and ticket and search.session.needs_value(ticket))

    def look_for_changes(self) -> None:
        if (changes := self.store.changes()) != self.log.changes:
            self.log.changes, self.families, self.latest, self.shapes = changes, {}, [], {}

    def lacks_constraints(self, found: TrialConstraints) -> bool:
        """Whether a trial omits a constraint name that earlier trials had."""
        search, required = self.log.search, {name for name, family in self.families.items() if family.size}
        if search is not None and search.state.marked == max(self.log.changes, default=0):
            required |= search.required(found)
            if len(found.simulations.digests) < len(search.required_scenarios):
                return True
        return not required <= set(found.parts)


class ZOMinimaxSampler(optuna.samplers.BaseSampler):
    """A sampler for one to four objectives under many constraints. It learns the space and keeps state in the study.

    Args:
        seed: Makes a sequential study repeatable. A stored search keeps the seed that it began with.
        method: "auto", "proxlinear", "surrogate", "dszog" or "adszog".
        backend: Where the constraint values are kept: "numpy" or "torch", or on a GPU "torch:cuda" or "cupy".
        options: Settings of "dszog" and "adszog", for parameters scaled to [0, 1].
        constraints_func: Returns the constraint values of a finished trial, in any form that `set_constraints` takes.
        indexed_constraints: `IndexedConstraints` whose function takes a dict of parameters and the indices.
        known_constraints: Cheap constraints that no trial may violate, as in `minimize`. Functions get a `params` dict.
        search_space: Distributions by name, so that the sampler knows them before the first trial.
        n_startup_trials: Start with this many space-filling trials, followed by the surrogate search.
        stop_at_convergence: End `study.optimize` once the result is a success, instead of looking for other optima.
        learn_from: An earlier study, or its result, whose best points are tried first. Its values do not count.
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        method: str = "auto",
        backend: str | Backend = "numpy",
        options: Mapping[str, float] | None = None,
        constraints_func: Callable[[FrozenTrial], Any] | None = None,
        indexed_constraints: IndexedConstraints | None = None,
        known_constraints: Any = None,
        search_space: Mapping[str, BaseDistribution] | None = None,
        n_startup_trials: int | None = None,
        stop_at_convergence: bool = False,
        learn_from: Any = None,
    ) -> None:
        if constraints_func is not None and not callable(constraints_func):
            raise TypeError(f"constraints_func must be a function, not {type(constraints_func).__name__}.")
        self._settings = Settings.read(method, options, seed, startup=n_startup_trials)
        if stop_at_convergence not in (True, False) or (stop_at_convergence and self._settings.method == "surrogate"):
            raise ValueError("stop_at_convergence must be True or False, and the method 'surrogate' never converges.")
        self._backend, self._stops = load_backend(backend), bool(stop_at_convergence)
        self._constraints_func, self._indexed = constraints_func, read_indexed(indexed_constraints)
        self._declared, self._leads = Declared(search_space, known_constraints), leads_of(learn_from)
        self._detach()

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in ("_lock", "_studies")}
        return state | {
            "_settings": pack(self._settings, self._backend),
            "_declared": (self._declared.distributions, self._declared.functions),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_stops": False, "_leads": []} | state)
        settings, self._declared = state["_settings"], Declared(*state.get("_declared", (None, None)))
        if isinstance(settings, SimpleNamespace):  # format 1
            self._settings = Settings(settings.method, settings.options, settings.seed)
        else:
            self._settings = unpack(settings, "The pickled sampler", self._backend)
        self._detach()

    def _detach(self) -> None:
        self._lock = threading.RLock()
        self._studies: dict[tuple[int, int], _Attachment] = {}

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        with self._lock:
            key = StudyStore(study).address
            if key in self._studies and self._studies[key].log.has_ended(trial.number):
                del self._studies[key]  # the study was deleted, and a new one has its id
            running_samplers[key] = self._attach(study)
            self._attach(study).look_for_changes()

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        self._check_objectives(study)
        parameters, _ = self._proposal(study, trial)
        return dict(parameters.searched) if parameters else {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        self._check_objectives(study)
        parameters, params = self._proposal(study, trial) if search_space else (None, {})
        known = parameters.searched if parameters else {}
        return {
            name: params[name] if known.get(name) == wanted else self.sample_independent(study, trial, name, wanted)
            for name, wanted in search_space.items()
        }

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Sample a parameter that is new, or whose range differs from the one that the search proposed for."""
        self._check_objectives(study)
        with self._lock:
            attachment = self._attach(study)
            search, (parameters, proposed) = attachment.log.search, attachment.proposals.get(trial.number, (None, {}))
        if parameters and param_name in parameters.floating:
            return parameters.value_at(param_name, proposed[param_name], param_distribution)
        declared = self._declared.distributions.get(param_name) if self._declared.functions else None
        if declared is not None and not (parameters is None and proposed and declared == param_distribution):
            raise ValueError(
                f"Parameter {param_name!r} was suggested from {param_distribution}, but search_space has "
                f"{self._declared.distributions[param_name]}. They must agree, or a known constraint could be broken."
            )
        check_range(param_name, param_distribution)
        space = space_of(param_distribution)
        x = space.middle()
        if param_name in proposed and (value := _nearest(proposed[param_name], param_distribution)) is not _NONE:
            return value
        if trial.number > 0:
            seed = (search.state.settings if search and search.session else self._settings).seed
            rng = np.random.default_rng([seed, trial.number, zlib.crc32(param_name.encode())])
            x = space.anywhere(x, np.ones(1), rng)
        return param_distribution.to_external_repr(space.values(x).item())

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        """Record the trial's constraints, for Optuna's feasibility test and for later replay."""
        with self._lock:
            attachment = self._attach(study)
            attachment.proposals.pop(trial.number, None)
            attachment.log.ending.add(trial.number)
            search = attachment.log.search
            if self._stops and search and search.session and search.session.result(brief=True).success:
                with contextlib.suppress(RuntimeError):  # under ask and tell, the loop is the user's
                    study.stop()
        if state == TrialState.PRUNED and isinstance(sign := signs_of(study), float):  # a front's trials have no steps
            write_outlook(attachment.store, trial, sign)
        if state != TrialState.COMPLETE or values is None:
            return
        largest: float | None = np.nan  # if anything below raises, the trial must not count as feasible
        try:
            largest = self._largest_constraint(attachment, trial, signed(values, signs_of(study)))
        finally:
            hidden = f"{NAMED_KEY}0" in trial.system_attrs
            if largest is not None and (hidden or trial.system_attrs.get(SUMMARY_KEY) != [largest]):
                # The "check" record distinguishes our summary from another sampler's list.
                if (largest == UNCHECKED or not heads(trial.system_attrs)) and not self._indexed:
                    attachment.store.write(trial, "check", encode(TrialInfo(), self._backend))
                attachment.store.write_summary(trial, largest, named=hidden or NAMED_SUMMARY_KEY in trial.system_attrs)

    def _largest_constraint(self, attachment: _Attachment, trial: FrozenTrial, f: float | Floats) -> float | None:
        """Store the remaining constraints and return the trial's largest value; None in an unconstrained study."""
        store, backend = attachment.store, self._backend
        with self._lock:
            search = attachment.log.search
            known = self._known_values(search, trial)
        if known:
            write_values(store, trial, Source.KNOWN, known, backend)
        if self._constraints_func is not None:
            returned = self._constraints_func(trial)
            parts, whole = named_arrays(returned, backend), attachment.functions.whole
            write_values(store, trial, Source.RETURNED, parts, backend, whole, estimates_in(returned))
        found = constraints_of(store.reread(trial) if known or self._constraints_func else trial)
        with self._lock:
            attachment.check_lengths(found.families)
            _warn_if_dropped(found, f)
            largest = max(largest_of(found.parts), found.simulated_label)
            if attachment.lacks_constraints(found):
                largest = max(largest, UNCHECKED)
            if attachment.checker is None:
                return largest if found.parts or found.simulations.digests or largest > 0 else None
            ticket = search and search.ticket(trial)
            point = ticket or Ticket.unasked(np.zeros(len(trial.params)))
            info = attachment.checker.check(search.session if search else None, point, dict(trial.params), f, largest)
        store.write(trial, "check", encode(info, backend))
        return label(largest, info)

    def _known_values(self, search: StudySearch | None, trial: FrozenTrial) -> dict[str, Array]:
        """Evaluate the known constraints. The trial stores the values, so that readers do not need the functions."""
        if not self._declared.functions:
            return {}
        self._declared.warn_if_misnamed(trial.params)
        ticket = search and search.ticket(trial)
        parameters = search.state.parameters if search and ticket else self._declared.parameters
        default = ticket.x if ticket else parameters.space.middle()
        x = parameters.locate(trial.params, trial.distributions, default)[0]
        return self._declared.values(parameters, x, self._backend)

    def _check_objectives(self, study: optuna.Study) -> None:
        if len(study.directions) > 1:
            check_objective_count(len(study.directions))
            check_front_method(self._settings.method, self._settings.options)

    def _attach(self, study: optuna.Study) -> _Attachment:
        store = StudyStore(study)
        key = store.address  # the attachment keeps the storage alive, so no other can take its id
        if key not in self._studies:
            functions = Functions(self._backend, signs_of(study), self._indexed, self._declared, self._constraints_func)
            log = CommitLog(store, self._settings, functions)
            checker = FeasibilityChecker(self._indexed, self._backend) if self._indexed else None
            self._studies = dict(list(self._studies.items())[1 - _REMEMBERED_STUDIES :])
            self._studies[key] = _Attachment(store, functions, log, checker, self._lock, self._settings.seed)
        return self._studies[key]

    def _proposal(self, study: optuna.Study, trial: FrozenTrial) -> tuple[Parameters | None, dict[str, Any]]:
        with self._lock:
            attachment = self._attach(study)
            if trial.number not in attachment.proposals:
                attachment.proposals[trial.number] = self._lead(study, trial) or self._claimed(study, trial)
            return attachment.proposals[trial.number]

    def _claimed(self, study: optuna.Study, trial: FrozenTrial) -> tuple[Parameters | None, dict[str, Any]]:
        log = self._attach(study).log
        parameters, x = log.claim(trial) or (None, np.zeros(0))
        x = _around_fixed_values(log.search, study, trial, x)
        return parameters, parameters.params(x) if parameters else {}

    def _lead(self, study: optuna.Study, trial: FrozenTrial) -> tuple[None, dict[str, Any]] | None:
        """Return the earlier study's point for one of the first trials. The search meets it as an enqueued one."""
        fixed = "fixed_params" in trial.system_attrs or hasattr(study.sampler, "_fixed_params")
        if trial.number >= len(self._leads) or (fixed and self._declared.functions):
            return None
        lead, parameters = self._leads[trial.number], self._declared.parameters
        if self._declared.functions and (region := self._declared.region(parameters)) is not None:
            declared = {
                name: _nearest(lead[name], each) for name, each in parameters.distributions.items() if name in lead
            }
            known = {name: value for name, value in declared.items() if value is not _NONE}
            if not region.admits(x := parameters.locate(known, parameters.distributions, region.start)[0]):
                x = region.start if (near := region.nearest(x, None)) is None else near
            lead = lead | parameters.params(x)
        return None, lead


def _nearest(value: Any, distribution: BaseDistribution) -> Any:
    """Return the distribution's nearest value, or `_NONE`."""
    if isinstance(distribution, CategoricalDistribution):
        return next((choice for choice in distribution.choices if choice is value or choice == value), _NONE)
    if not isinstance(value, Real):
        return _NONE
    space = space_of(distribution)
    return distribution.to_external_repr(space.values(space.locate(np.array([value], float))[0]).item())


def _warn_if_dropped(found: TrialConstraints, f: float | Floats) -> None:
    """A tuple of two numbers is read as an objective and a limit, though the user may have meant two limits."""
    for digest in found.simulations.digests:
        pairs = any(len(each.f) == len(each.values) == 1 and each.shape == _ONE_NUMBER for each in digest.kept)
        if pairs and not np.isin(np.abs(digest.f), np.abs(f)).any():
            warnings.warn(
                "simulate returned a tuple of two numbers, which is read as (f, limit), but the trial's value is not "
                "that f. For two limits return a list, and for an objective return (f, [limit]).",
                stacklevel=1,
            )


def _around_fixed_values(search: StudySearch | None, study: optuna.Study, trial: FrozenTrial, x: Floats) -> Floats:
    """If `enqueue_trial` or `PartialFixedSampler` fixes parameters, move the others to meet the known constraints."""
    if search is None or search.region is None:
        return x
    parameters, region = search.state.parameters, search.region
    fixed = getattr(study.sampler, "_fixed_params", {}) | trial.system_attrs.get("fixed_params", {})
    fixed = {name: value for name, value in fixed.items() if name in parameters.described}
    if not fixed:
        return x
    x, free, _ = parameters.locate(fixed, parameters.distributions, x)
    near = region.holding(x, np.zeros(len(x), bool) if free is None else free)
    if near is None and fixed.keys() - trial.system_attrs.get("fixed_params", {}).keys():
        raise ValueError(
            f"With the fixed parameters {fixed}, no point was found that meets the known constraint {region.broken(x)}."
        )
    return x if near is None else near


def signs_of(study: optuna.Study) -> float | Floats:
    signs = [-1.0 if direction == StudyDirection.MAXIMIZE else 1.0 for direction in study.directions]
    return np.array(signs) if len(signs) > 1 else signs[0]
