//! Insert logs of both storage versions.

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int16Type};
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType as Arrow;
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder as ArrowReader;
use parquet::file::properties::WriterVersion;
use segmeta_binlog::{Codec, Column, ColumnGroup, Field, InsertLog, Limits, Origin, Shape};
use segmeta_model::{DataType, FieldId, FieldSchema, Timestamp};

use crate::samples::*;

fn read_v1(file: Vec<u8>) -> InsertLog {
    InsertLog::read("log", file.into(), Limits::default()).unwrap()
}

fn read_v2(file: Vec<u8>) -> Vec<(FieldId, Column)> {
    ColumnGroup::read("group", file.into(), Limits::default()).unwrap().columns
}

pub(crate) fn batches(file: Bytes) -> Vec<RecordBatch> {
    ArrowReader::try_new(file).unwrap().build().unwrap().map(Result::unwrap).collect()
}

fn arrow_value(array: &dyn Array, row: usize) -> Option<Vec<u8>> {
    array.is_valid(row).then(|| match array.data_type() {
        Arrow::Boolean => vec![array.as_boolean().value(row).into()],
        Arrow::Int8 => i32::from(array.as_primitive::<Int8Type>().value(row)).to_le_bytes().into(),
        Arrow::Int16 => {
            i32::from(array.as_primitive::<Int16Type>().value(row)).to_le_bytes().into()
        }
        Arrow::Utf8 => array.as_string::<i32>().value(row).into(),
        Arrow::Binary => array.as_binary::<i32>().value(row).into(),
        Arrow::FixedSizeBinary(_) => array.as_fixed_size_binary().value(row).into(),
        Arrow::List(_) => {
            let list = array.as_list::<i32>().value(row);
            (0..list.len()).flat_map(|element| arrow_value(&list, element).unwrap()).collect()
        }
        number => {
            let width = number.primitive_width().unwrap();
            array.to_data().buffers()[0][row * width..][..width].into()
        }
    })
}

/// The first column of `file`, according to the parquet crate's Arrow reader.
fn through_arrow(file: Bytes, shape: Shape) -> Column {
    let batches = batches(file);
    let rows = batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(|row| arrow_value(batch.column(0), row)));
    Column::from_values(shape, rows)
}

fn assert_arrow_reads(file: Bytes, field: &Field, column: &Column) {
    let reader = ArrowReader::try_new(file.clone()).unwrap();
    let found = reader.schema().field(0);
    assert_eq!(found.data_type(), field.arrow().data_type());
    assert_eq!(found.is_nullable(), field.is_nullable());
    assert_eq!(found.metadata().get("dim"), field.arrow().metadata().get("dim"));
    assert!(through_arrow(file, field.shape()) == *column, "{field:?}");
}

fn assert_round_trips(field: &Field, rows: usize, codec: Codec) {
    let column = values(field, rows);
    let file = v2(field, &column, codec);
    if codec == Codec::Uncompressed {
        assert_arrow_reads(file.clone().into(), field, &column);
    }
    assert!(read_v2(file) == [(field.id(), column.clone())], "{field:?} {rows} {codec:?}");
    if fits_v1(field) {
        let file = v1(field, &column, codec);
        if codec == Codec::Uncompressed {
            assert_arrow_reads(payload(&file), field, &column);
        }
        let log = read_v1(file);
        assert_eq!((log.data_type, log.is_nullable), (field.data_type(), field.is_nullable()));
        assert!(log.column == column, "{field:?} {rows} {codec:?}");
    }
}

#[test]
fn every_type_reads_back_with_our_reader_and_with_arrow() {
    for field in fields() {
        for rows in [0, 1, 301] {
            for codec in [Codec::Auto, Codec::Uncompressed, Codec::Zstd(3)] {
                assert_round_trips(&field, rows, codec);
            }
        }
    }
}

#[test]
fn files_of_many_pages_read_back() {
    assert_round_trips(&field(DataType::FloatVector, false), 17_000, Codec::Zstd(1));
    assert_round_trips(&field(DataType::VarChar, true), 45_000, Codec::Uncompressed);
    assert_round_trips(&field(DataType::ArrayOfVector, false), 25_000, Codec::Uncompressed);
}

#[test]
fn files_of_the_arrow_writer_read() {
    for field in fields() {
        let column = values(&field, 500);
        let batch = &batches(v2(&field, &column, Codec::Uncompressed).into())[0];
        for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
            for has_dictionary in [false, true] {
                let properties = like_milvus()
                    .set_writer_version(version)
                    .set_dictionary_enabled(has_dictionary)
                    .set_max_row_group_row_count(Some(200));
                let found = read_v2(arrow_file(batch, properties));
                assert!(found == [(field.id(), column.clone())], "{field:?} {version:?}");
            }
        }
    }
}

#[test]
fn a_column_group_has_the_footer_keys_that_milvus_needs() {
    let time = Field::new(&FieldSchema::new(FieldId(1), "time", DataType::Int64)).unwrap();
    let (key, column) = (field(DataType::Int64, false), Column::from_int64(0..65_544));
    let groups = [vec![FieldId(100), FieldId(1)], vec![FieldId(102)], vec![FieldId(101)]];
    let (mut file, columns) = (Vec::new(), [(&key, &column), (&time, &column)]);
    let size = ColumnGroup::write(&mut file, &columns, &groups, &all_rows(&column), Codec::Auto);
    assert_eq!(size.unwrap(), 1_064_960 + 130);

    let reader = ArrowReader::try_new(Bytes::from(file)).unwrap();
    let keys = reader.metadata().file_metadata().key_value_metadata().unwrap();
    assert_eq!(
        Vec::from_iter(keys.iter().map(|pair| (&*pair.key, pair.value.as_deref().unwrap()))),
        [
            ("row_group_metadata", "1064960|65536|0;130|8|65536"),
            ("group_field_id_list", "100,1;102;101"),
            ("storage_version", "1.0.0"),
        ]
    );
    assert_eq!(reader.schema().field(1).name(), "time");
    assert_eq!(reader.schema().field(1).metadata().get("PARQUET:field_id").unwrap(), "1");
    assert!(ColumnGroup::write(&mut Vec::new(), &columns, &groups[1..], &[], Codec::Auto).is_err());
}

#[test]
fn the_container_has_each_part_at_its_offset() {
    let (collection, partition, segment) = (1.into(), 2.into(), 3.into());
    let origin = Origin { collection, partition, segment, times: Timestamp(4)..=Timestamp(5) };
    let (mut file, field, column) =
        (vec![9], field(DataType::Int64, false), Column::from_int64([7, 8]));
    InsertLog::write(&mut file, &origin, &field, &column, &[1, 0], Codec::Auto).unwrap();

    let extras = br#"{"nullable":false,"original_size":"17"}"#;
    let (e, at) = (extras.len(), |offset| int32_at(&file, offset));
    assert_eq!(file[..4], [0xbc, 0xfa, 0xff, 0]);
    assert_eq!((file[12], at(13), at(17)), (0, 81 + e, 85 + e));
    assert_eq!(file[21..69], [1, 2, 3, 100, 4, 5].map(i64::to_le_bytes).concat());
    assert_eq!((at(69), at(81)), (5, e));
    assert_eq!(file[73..81], [52, 16, 16, 16, 16, 16, 16, 16]);
    assert_eq!(&file[85..85 + e], extras);
    assert_eq!((file[93 + e], at(94 + e), at(98 + e)), (1, file.len() - 85 - e, file.len()));
    assert_eq!(file[102 + e..118 + e], [4, 5].map(i64::to_le_bytes).concat());
    assert_eq!(&file[118 + e..122 + e], b"PAR1");
    let log = read_v1(file);
    assert_eq!((log.origin, log.column), (origin, Column::from_int64([8, 7])));
}

#[test]
fn several_data_events_are_joined() {
    let part =
        |rows| payload(&v1(&field(DataType::Int64, true), &Column::from_int64(rows), Codec::Auto));
    let log = read_v1(container(1, "{}", &[&part(0..3), &part(3..3), &part(3..600)]));
    assert_eq!((log.column.int64(599), log.is_nullable), (Some(599), false));
    assert_eq!(log.column, Column::from_int64(0..600));
}

#[test]
fn values_that_do_not_fit_their_field_are_refused() {
    let write = |field: &Field, value: Option<&[u8]>, row| {
        let column = Column::from_values(field.shape(), [value]);
        InsertLog::write(&mut Vec::new(), &Origin::default(), field, &column, &[row], Codec::Auto)
    };
    let (number, list) = (field(DataType::Int64, false), field(DataType::ArrayOfVector, true));
    assert!(write(&number, Some(&[0; 8]), 0).is_ok());
    assert!(write(&number, Some(&[0; 8]), 1).is_err());
    assert!(write(&number, Some(&[0; 7]), 0).is_err());
    assert!(write(&number, None, 0).is_err());
    assert!(write(&list, None, 0).is_err());
}

#[test]
fn a_group_of_hundreds_of_columns_reads_back() {
    let ids = Vec::from_iter((100..400).map(FieldId));
    let field = |&id: &FieldId| Field::new(&FieldSchema::new(id, id.to_string(), DataType::Int64));
    let fields = Vec::from_iter(ids.iter().map(|id| field(id).unwrap()));
    let expected = Vec::from_iter(ids.iter().map(|&id| (id, Column::from_int64([id.0]))));
    let columns = Vec::from_iter(fields.iter().zip(expected.iter().map(|(_, column)| column)));
    let mut file = Vec::new();
    ColumnGroup::write(&mut file, &columns, &[ids], &[0], Codec::Auto).unwrap();
    assert!(read_v2(file) == expected);
}
