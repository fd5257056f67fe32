//! Each check fails on a history that has been doctored for it.

use serde::de::IgnoredAny;

use super::*;

const FIRST: Stamp = stamp(1, 0, None);
const JOURNALLED: Stamp = stamp(1, 1, Some(FIRST.id));
const LAST: Stamp = stamp(2, 0, Some(JOURNALLED.id));
const ABSENT: Stamp = stamp(1, 2, Some(LAST.id));

const fn stamp(incarnation: u32, serial: u32, previous: Option<CommitId>) -> Stamp {
    Stamp { writer: 0, id: CommitId { incarnation, serial }, previous, tasks: 2 }
}

fn head(epoch: u64, commit: u64, is_sealed: bool) -> Revision {
    let head = Head { epoch, commit, sealed: is_sealed.then_some(IgnoredAny) };
    Revision { head: Some(head), ..Revision::default() }
}

fn write(head: Revision, old: Option<Stamp>, new: Stamp) -> Revision {
    let removed = old.into_iter().flat_map(Stamp::task_ids).collect();
    Revision { stamps: vec![new], added: new.task_ids().collect(), removed, ..head }
}

fn contents(stamp: Stamp) -> Contents {
    Contents { stamps: [(0, stamp)].into(), tasks: stamp.task_ids().collect() }
}

struct Run {
    history: Vec<Revision>,
    testimony: Testimony,
    loaded: Contents,
}

/// The violations of a sound run, in which a second owner finishes the first one's journal, after
/// `doctor` has been at it.
fn violations(doctor: impl FnOnce(&mut Run)) -> Vec<String> {
    let published = |commit, stamp| Publication {
        incarnation: 2,
        by_follower: true,
        commit,
        digest: contents(stamp).digest(),
        is_whole: true,
    };
    let mut run = Run {
        history: vec![
            write(head(1, 1, false), None, FIRST),
            Revision { added: JOURNALLED.task_ids().collect(), ..head(1, 2, true) },
            head(2, 2, true),
            write(head(2, 2, true), Some(FIRST), JOURNALLED),
            head(2, 2, false),
            write(head(2, 3, false), Some(JOURNALLED), LAST),
        ],
        testimony: Testimony {
            answers: vec![
                (FIRST.id, Outcome::Acknowledged),
                (JOURNALLED.id, Outcome::Unknown),
                (ABSENT.id, Outcome::NotApplied),
                (LAST.id, Outcome::Acknowledged),
            ],
            publications: vec![published(1, FIRST), published(2, JOURNALLED)],
            fenced: 1,
        },
        loaded: contents(LAST),
    };
    doctor(&mut run);
    let mut audit = Audit::of(&run.history);
    audit.compare_with_load(3, &run.loaded);
    audit.hear(&run.testimony);
    audit.require_activity(1);
    audit.violations
}

#[track_caller]
fn assert_finds(flaw: &str, doctor: impl FnOnce(&mut Run)) {
    let found = violations(doctor);
    assert!(found.iter().any(|violation| violation.contains(flaw)), "{flaw:?} not in {found:?}");
}

#[test]
fn a_sound_run_passes() {
    assert_eq!(violations(|_| {}), [""; 0]);
}

#[test]
fn a_lost_commit_is_found() {
    assert_finds("acknowledged and is lost", |run| drop(run.history.pop()));
    assert_finds("ignored the one before", |run| {
        run.history[5].stamps[0].previous = Some(FIRST.id);
    });
    assert_finds("fresh load differs", |run| run.loaded = contents(JOURNALLED));
    assert_finds("commit number went back", |run| run.history.push(head(2, 1, false)));
}

#[test]
fn a_partial_commit_is_found() {
    let flaw = "part of a commit is stored";
    assert_finds(flaw, |run| run.history[5].added.truncate(1));
    assert_finds(flaw, |run| run.history[5].removed.clear());
    assert_finds(flaw, |run| run.history[5].stamps.clear());
    assert_finds(flaw, |run| drop(run.history.remove(3)));
}

#[test]
fn a_refused_commit_that_is_stored_is_found() {
    assert_finds("not applied and is stored", |run| {
        run.testimony.answers[1].1 = Outcome::NotApplied;
    });
}

#[test]
fn a_write_by_a_replaced_owner_is_found() {
    let late = |head| move |run: &mut Run| run.history.push(write(head, Some(LAST), ABSENT));
    assert_finds("epoch went back", late(head(1, 4, false)));
    assert_finds("replaced owner wrote", late(head(2, 4, false)));
    assert_finds("without a head", late(Revision::default()));
    assert_finds("without a new commit number", late(head(2, 3, false)));
    assert_finds("another's epoch", |run| {
        run.history[5] = write(head(2, 3, false), Some(JOURNALLED), ABSENT);
    });
}

#[test]
fn a_wrong_snapshot_is_found() {
    assert_finds("holds part", |run| run.testimony.publications[0].is_whole = false);
    assert_finds("never stored", |run| run.testimony.publications[0].digest ^= 1);
    assert_finds("never stored", |run| run.testimony.publications[1].commit = 9);
    assert_finds("is older", |run| run.testimony.publications.reverse());
}

#[test]
fn a_run_in_which_too_little_happened_fails() {
    assert_finds("too few journals", |run| run.history.truncate(1));
    assert_finds("too few takeovers", |run| run.history.truncate(5));
    assert_finds("too few unknown", |run| _ = run.testimony.answers.remove(1));
    assert_finds("too few acknowledged", |run| run.testimony.answers.clear());
    assert_finds("too few fenced", |run| run.testimony.fenced = 0);
    assert_finds("too few snapshots", |run| run.testimony.publications.clear());
}
