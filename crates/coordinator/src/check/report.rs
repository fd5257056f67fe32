//! Findings, and how they are gathered.

use std::cmp::Reverse;
use std::fmt;

use foldhash::HashMap;
use segmeta_model::{BuildId, Channel, CollectionId, IndexId, PlanId, SegmentId, TaskId};
use serde::Serialize;

use super::{FindingKind, Severity};

/// How many subjects a counted finding names.
const EXAMPLES: usize = 5;

/// What a check found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Report {
    /// The gravest first, in an order that depends only on what was found.
    pub findings: Vec<Finding>,
}

impl Report {
    /// The findings that a healthy Milvus never shows.
    pub fn errors(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity == Severity::Error)
    }

    /// Adds the findings of another check.
    pub fn merge(&mut self, other: Self) {
        fn rank(finding: &Finding) -> impl Ord {
            let Finding { severity, kind, collection, subjects, detail, .. } = finding;
            (Reverse(severity), kind, collection, subjects, detail)
        }
        self.findings.extend(other.findings);
        self.findings.sort_by(|a, b| rank(a).cmp(&rank(b)));
    }
}

/// One error, or all lesser cases of one kind in one collection, which can number millions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// How grave it is.
    pub severity: Severity,
    /// What was found.
    pub kind: FindingKind,
    /// The collection, if it is known.
    pub collection: Option<CollectionId>,
    /// How many cases it stands for.
    pub count: usize,
    /// The subject of an error, or the first few of the counted ones.
    pub subjects: Vec<Subject>,
    /// More about an error, such as why a value does not decode.
    pub detail: Option<String>,
}

impl Finding {
    /// What an operator can do about it.
    pub fn remedy(&self) -> &'static str {
        self.kind.remedy()
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subjects: Vec<_> = self.subjects.iter().map(Subject::to_string).collect();
        write!(formatter, "{}: {}: {}", self.severity, self.kind, subjects.join(", "))?;
        if self.count > subjects.len() {
            write!(formatter, " and {} more", self.count - subjects.len())?;
        }
        if let Some(collection) = self.collection {
            write!(formatter, " in collection {collection}")?;
        }
        self.detail.iter().try_for_each(|detail| write!(formatter, " ({detail})"))
    }
}

/// The key, record or file that a finding is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Subject {
    /// A whole key.
    Key(String),
    /// A path, relative to the storage root.
    File(String),
    /// A segment.
    Segment(SegmentId),
    /// An index definition.
    Index(IndexId),
    /// An index build.
    Build(BuildId),
    /// A channel.
    Channel(Channel),
    /// A compaction task.
    Compaction(PlanId),
    /// An analyze task.
    AnalyzeTask(TaskId),
    /// A stats task.
    StatsTask(TaskId),
    /// A version of partition stats.
    PartitionStats(PlanId),
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(key) => write!(formatter, "key {key:?}"),
            Self::File(path) => write!(formatter, "file {path:?}"),
            Self::Segment(id) => write!(formatter, "segment {id}"),
            Self::Index(id) => write!(formatter, "index {id}"),
            Self::Build(id) => write!(formatter, "build {id}"),
            Self::Channel(name) => write!(formatter, "channel {name}"),
            Self::Compaction(id) => write!(formatter, "compaction {id}"),
            Self::AnalyzeTask(id) => write!(formatter, "analyze task {id}"),
            Self::StatsTask(id) => write!(formatter, "stats task {id}"),
            Self::PartitionStats(version) => write!(formatter, "partition stats {version}"),
        }
    }
}

/// A report in the making.
#[derive(Default)]
pub(super) struct Findings {
    errors: Vec<Finding>,
    counted: HashMap<(FindingKind, Option<CollectionId>), Finding>,
}

impl Findings {
    pub(super) fn add(
        &mut self,
        kind: FindingKind,
        collection: impl Into<Option<CollectionId>>,
        subject: Subject,
    ) {
        self.record(kind, collection.into(), subject);
    }

    /// Adds an error with its detail.
    pub(super) fn explain(
        &mut self,
        kind: FindingKind,
        collection: impl Into<Option<CollectionId>>,
        subject: Subject,
        detail: impl ToString,
    ) {
        self.record(kind, collection.into(), subject).detail = Some(detail.to_string());
    }

    fn record(
        &mut self,
        kind: FindingKind,
        collection: Option<CollectionId>,
        subject: Subject,
    ) -> &mut Finding {
        let severity = kind.severity();
        let empty =
            || Finding { severity, kind, collection, count: 0, subjects: Vec::new(), detail: None };
        let finding = if severity == Severity::Error {
            let position = self.errors.len();
            self.errors.push(empty());
            &mut self.errors[position]
        } else {
            self.counted.entry((kind, collection)).or_insert_with(empty)
        };
        finding.count += 1;
        // Keeping the least makes the examples independent of the order of the visit.
        let position = finding.subjects.partition_point(|known| *known < subject);
        finding.subjects.insert(position, subject);
        finding.subjects.truncate(EXAMPLES);
        finding
    }

    pub(super) fn into_report(self) -> Report {
        let mut report = Report { findings: self.errors };
        report.merge(Report { findings: self.counted.into_values().collect() });
        report
    }
}
