use std::fs;

use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};
use segmeta_testkit::S3Server;

use crate::changing::restore_with_files;
use crate::support::{Site, assert_has, expect, files};

#[tokio::test]
async fn files_in_s3_are_checked_sorted_and_collected() {
    let (site, server) = (Site::rocksdb(), S3Server::start());
    restore_with_files(&site);
    let name = server.new_bucket();
    let bucket = server.client(&name).build().unwrap();
    for file in files(&site.path("files")) {
        let key = file.strip_prefix(site.path("")).unwrap().to_str().unwrap();
        bucket.put(&key.into(), fs::read(&file).unwrap().into()).await.unwrap();
    }
    let neighbour = "files2/insert_log/1/2/3/4/5".into();
    bucket.put(&neighbour, "another cluster's".into()).await.unwrap();
    let count = async || bucket.list(None).try_collect::<Vec<_>>().await.unwrap().len();
    let command = |line: &str| {
        let mut command = site.command(line);
        command
            .env("SEGMETA_OBJECTS", format!("s3://{name}/files"))
            .env("SEGMETA_S3_ENDPOINT", server.endpoint())
            .env("AWS_ACCESS_KEY_ID", S3Server::ACCESS_KEY)
            .env("AWS_SECRET_ACCESS_KEY", S3Server::SECRET_KEY);
        command
    };

    expect(&mut command(&format!("check --objects s3://{name}/files/ --s3-region us-east-1")), 0);
    let wrong_prefix = expect(&mut command(&format!("check --objects s3://{name}")), 1);
    assert_has(&wrong_prefix.err, "wrong folder");
    assert_has(&expect(&mut command("check --objects s3://typo/files"), 2).err, "NoSuchBucket");
    let refused = expect(command("check").env("AWS_SECRET_ACCESS_KEY", "hunter2"), 2).err;
    assert_has(&refused, "SignatureDoesNotMatch");
    assert!(!refused.contains("hunter2"));

    let uploaded = count().await;
    expect(&mut command("sort --segment 471619722319695557 --run"), 0);
    assert!(count().await > uploaded);
    assert_has(&expect(&mut command("gc --grace 0s --run"), 2).err, "--adopt-objects");
    expect(&mut command("gc --grace 0s --sweep --adopt-objects --run"), 0);
    assert!(count().await < uploaded);
    bucket.head(&neighbour).await.unwrap();
    expect(&mut command("check"), 0);
}
