//! The findings of all runs, with repeats folded and the worst first.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::finding::{Finding, Identity};
use super::story::Story;
use super::verdict::Verdict;
use crate::ledger::Rule;

#[derive(Default)]
pub struct Findings {
    /// The worst rule first, and the largest leak before the smallest. Others are in the order of time.
    all: Vec<Finding>,
    /// The place of each in `all`.
    places: HashMap<Identity, usize>,
    suppressed: HashSet<Identity>,
    pub runs: u32,
    pub calls: u64,
    /// Whether a process has used Vulkan or OpenGL, whose calls are not followed.
    pub has_graphics: bool,
    pub is_incomplete: bool,
    pub unseen: Vec<String>,
    /// Those of the first run that had the most findings, with the worst finding's process first.
    pub stories: Vec<Story>,
    most_in_a_run: usize,
    /// The suppressions that covered nothing, each as `FILE:LINE: TEXT`.
    pub unused_suppressions: Vec<String>,
    /// The names for `--framework` that would cover some of the findings.
    pub frameworks: Vec<&'static str>,
}

impl Findings {
    /// Returns how many findings the run had.
    pub fn add_run(
        &mut self,
        verdict: Verdict,
        is_suppressed: impl FnMut(&Finding) -> bool,
    ) -> usize {
        self.runs += 1;
        self.calls = self.calls.saturating_add(verdict.calls);
        self.has_graphics |= verdict.has_graphics;
        self.is_incomplete |= verdict.is_incomplete;
        self.unseen.extend(verdict.unseen);
        let of_run = self.fold(verdict.findings, is_suppressed);
        let count = of_run.len();
        if self.runs == 1 || count > self.most_in_a_run {
            self.most_in_a_run = count;
            self.stories = verdict.stories;
            for story in &mut self.stories {
                let is_in_story = |finding: &&Finding| finding.processes.contains(&story.process);
                story.worst_rule =
                    of_run.iter().filter(is_in_story).map(Finding::rule).min_by_key(|it| it.rank());
            }
            self.stories.sort_by_key(|story| story.worst_rule.map_or(usize::MAX, Rule::rank));
        }
        for finding in of_run {
            let Some(&place) = self.places.get(&finding.identity()) else {
                self.all.push(finding);
                continue;
            };
            let earlier = &mut self.all[place];
            earlier.runs += 1;
            if finding.count > earlier.count {
                *earlier = Finding { runs: earlier.runs, ..finding };
            }
        }
        self.all.sort_by_key(|finding| {
            let size = finding
                .leak
                .map(|leak| (Reverse(finding.bytes), leak.rank(), Reverse(finding.count)));
            (finding.rule().rank(), size)
        });
        self.places = self.all.iter().map(Finding::identity).zip(0..).collect();
        count
    }

    /// Folds the repeats within one run, and leaves out what is suppressed.
    fn fold(
        &mut self,
        findings: Vec<Finding>,
        mut is_suppressed: impl FnMut(&Finding) -> bool,
    ) -> Vec<Finding> {
        let mut folded = Vec::<Finding>::new();
        let mut places = HashMap::<_, usize>::new();
        let mut excused = HashSet::new();
        for finding in findings {
            let identity = finding.identity();
            if finding.is_exempt || is_suppressed(&finding) {
                self.suppressed.insert(identity);
                excused.extend(finding.culprit.clone().filter(|_| finding.rule() == Rule::Leak));
            } else if let Some(&place) = places.get(&identity) {
                folded[place].absorb(finding);
            } else {
                places.insert(identity, folded.len());
                folded.push(finding);
            }
        }
        // A late thread is known only by its leaks, so it is no fault if they are all meant.
        for culprit in excused {
            if !folded.iter().any(|it| it.culprit.as_ref() == Some(&culprit)) {
                let gone = folded.extract_if(.., |finding| finding.identity() == *culprit);
                self.suppressed.extend(gone.map(|finding| finding.identity()));
            }
        }
        folded
    }

    pub fn all(&self) -> &[Finding] {
        &self.all
    }

    /// The same, but that the finding which led to another comes just before it.
    pub fn causes_first(&self) -> Vec<&Finding> {
        let places = self
            .all
            .iter()
            .enumerate()
            .flat_map(|(at, it)| self.place_of_culprit(it).into_iter().chain([at]));
        let mut seen = HashSet::new();
        places.filter(|&place| seen.insert(place)).map(|place| &self.all[place]).collect()
    }

    /// The place in [`Self::all`] of the finding that led to this one.
    pub fn place_of_culprit(&self, finding: &Finding) -> Option<usize> {
        self.places.get(finding.culprit.as_deref()?).copied()
    }

    pub fn culprit_of(&self, finding: &Finding) -> Option<&Finding> {
        self.place_of_culprit(finding).map(|place| &self.all[place])
    }

    /// The crash or hang that this finding led to.
    pub fn death_after(&self, finding: &Finding) -> Option<&Finding> {
        let mut deaths =
            self.all.iter().take_while(|it| matches!(it.rule(), Rule::Crash | Rule::Hang));
        deaths.find(|death| self.culprit_of(death).is_some_and(|it| std::ptr::eq(it, finding)))
    }

    pub fn saw_no_gpu(&self) -> bool {
        self.calls == 0 && !self.has_graphics && self.all.is_empty() && self.unseen.is_empty()
    }

    pub fn suppressed(&self) -> usize {
        self.suppressed.len()
    }
}
