use std::fs;

use segmeta_testkit::free_address;

use crate::support::{MODERN, OLD, Site, assert_has, expect, segmeta};

#[test]
fn options_work_before_and_after_the_command_and_from_variables() {
    let dump = MODERN.path("etcd.json");
    let (show, options) =
        (["show", "segments"], ["--format", "CSV", "--store", dump.to_str().unwrap()]);
    let before = expect(segmeta().args(options).args(show), 0).out;
    assert_eq!(before.lines().count(), 17);
    assert_eq!(expect(segmeta().args(show).args(options), 0).out, before);
    let mut from_variables = segmeta();
    from_variables.env("SEGMETA_STORE", &dump).env("SEGMETA_FORMAT", "csv");
    assert_eq!(expect(from_variables.args(show), 0).out, before);
    let mut overridden = segmeta();
    overridden.env("SEGMETA_STORE", "nowhere").env("SEGMETA_FORMAT", "json");
    assert_eq!(expect(overridden.args(options).args(show), 0).out, before);
}

#[test]
fn mistakes_are_explained_and_create_nothing() {
    let site = Site::rocksdb();
    fs::copy(OLD.path("etcd.json"), site.path("dump")).unwrap();
    for (line, reason) in [
        ("status", "db is not a store; there is no such file"),
        ("--store . restore dump", "new or empty"),
        ("--store etcd:/typo restore dump", "etcd://HOST:PORT"),
        ("--store dump backup -", "standard output"),
        ("repair --run", "db"),
        ("gc --run --objects .", "db"),
        ("restore missing", "missing is not a file"),
        ("--store dump check --objects missing", "missing is not a directory"),
        ("--store dump repair --run", "can only be read"),
        ("--store dump watch", "never changes"),
        ("--store dump gc --run", "needs --objects"),
        ("--store dump gc --grace 3", "unit"),
        ("--store dump sort", "--all"),
        ("--store dump show segments --state flushd", "Flushed"),
        ("--store dump show segments --collection nope", "no collection \"nope\""),
        ("--store dump show segments --collection 5", "no collection 5"),
        ("--store dump show segments --partition nope", "no partition"),
        ("--store dump show checkpoints --level l0", "does not apply"),
    ] {
        site.refuses(line, reason);
    }
    assert_eq!(fs::read_dir(site.path("")).unwrap().count(), 1);
    assert_has(&expect(segmeta().arg("status"), 2).err, "SEGMETA_STORE");
}

#[test]
fn a_refused_restore_leaves_the_folder_as_it_was() {
    let site = Site::rocksdb();
    let dump = fs::read(MODERN.path("etcd.json")).unwrap();
    fs::write(site.path("cut"), &dump[..dump.len() / 2]).unwrap();
    fs::write(site.path("whole"), &dump).unwrap();
    fs::create_dir(site.path("empty")).unwrap();
    site.restore(MODERN);
    for store in ["new", "deep/new/", "empty", "empty/new", "db"] {
        site.refuses(&format!("restore cut --store {store}"), "cut short");
        site.refuses(&format!("restore whole --store {store} --root-path /"), "root path");
    }
    assert!(!site.path("new").exists() && !site.path("deep").exists());
    assert_eq!(fs::read_dir(site.path("empty")).unwrap().count(), 0);
    assert_eq!(site.json("show segments").len(), 16);
}

#[test]
fn a_mistyped_channel_or_storage_root_is_pointed_out() {
    let site = Site::rocksdb();
    site.restore(OLD);
    site.copy_files();
    let notes = |line: &str, code| expect(&mut site.command(line), code).err;
    assert_has(&notes("show segments --channel dml_0", 0), "show checkpoints");
    assert_eq!(notes("show segments --channel BY-DEV-rootcoord-dml_0_471619722319495193v0", 0), "");
    assert_has(&notes("check --objects .", 1), "wrong folder");
    assert!(!notes("check --objects files", 1).contains("wrong folder"));
}

#[test]
fn a_dump_saved_on_windows_reads_the_same_or_says_what_to_change() {
    let site = Site::rocksdb();
    let text = format!("\u{feff}{:#}\n", MODERN.json("etcd.json")).replace('\n', "\r\n");
    fs::copy(MODERN.path("etcd.json"), site.path("plain")).unwrap();
    fs::write(site.path("notepad"), &text).unwrap();
    fs::write(
        site.path("powershell"),
        Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)),
    )
    .unwrap();
    let plain = site.ok("--store plain show segments");
    assert_eq!(site.ok("--store notepad show segments"), plain);
    site.refuses("--store powershell show segments", "save it as UTF-8");
}

#[test]
fn an_etcd_that_is_down_fails_and_no_password_is_shown() {
    let (site, address) = (Site::rocksdb(), free_address());
    for (line, code, text) in [
        ("--help".to_owned(), 0, "SEGMETA_PASSWORD".to_owned()),
        ("show --help".into(), 0, "SEGMETA_PASSWORD".into()),
        (format!("status --user ann --store etcd://{address}"), 2, address.to_string()),
        (format!("status --store etcd://ann:hunter2@{address}"), 2, "--user".into()),
        (format!("status --store https://ann:hunter2@{address}"), 2, "etcd://".into()),
        (format!("status --store {address}"), 2, "etcd://".into()),
        (format!("status --user ann --store etcd://{address} --tls-key k"), 2, "--tls-cert".into()),
    ] {
        let printed = expect(site.command(&line).env("SEGMETA_PASSWORD", "hunter2"), code);
        let all = printed.out + &printed.err;
        assert_has(&all, &text);
        assert!(!all.contains("hunter2"), "{all}");
    }
}

#[tokio::test]
async fn a_user_and_password_reach_etcd() {
    let site = Site::etcd();
    site.restore(MODERN);
    let endpoints = site.etcd.as_ref().unwrap().endpoints();
    let mut client = etcd_client::Client::connect(endpoints, None).await.unwrap();
    client.user_add("root", "hunter2", None).await.unwrap();
    client.role_add("root").await.unwrap();
    client.user_grant_role("root", "root").await.unwrap();
    client.auth_enable().await.unwrap();
    expect(site.command("status --user root").env("SEGMETA_PASSWORD", "hunter2"), 0);
    let refused = expect(&mut site.command("status --user root --password hunter3"), 2);
    assert_has(&refused.err, "denied");
    assert!(!refused.err.contains("hunter3"));
    site.refuses("status", "denied");
    site.refuses("status --user root", "SEGMETA_PASSWORD");
    let login = [("SEGMETA_USER", "root"), ("SEGMETA_PASSWORD", "hunter2")];
    expect(site.command("restore --root-path copy").arg(OLD.path("etcd.json")).envs(login), 0);
}

#[test]
fn completions_need_no_store() {
    for shell in ["bash", "zsh", "fish"] {
        assert_has(&expect(segmeta().args(["completions", shell]), 0).out, "root-path");
    }
}
