//! Loading a record that is stored under several keys.

use segmeta_store::MetaStore;

/// Loads three `copies` of one record, given in the order of their keys, in several orders.
pub fn assert_first_copy_counts<D: MetaStore + PartialEq>(copies: [(String, Vec<u8>); 3]) {
    let mut expected = D::default();
    expected.apply(&copies[0].0, Some(&copies[0].1)).unwrap();
    for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0], [2, 0, 1]] {
        let (loader, mut rejected) = (D::loader(), Vec::new());
        let mut reject = |key: &str, _| rejected.push(key.to_owned());
        order.iter().for_each(|&n| loader.add(&[(&copies[n].0, &copies[n].1)], &mut reject));
        assert!(loader.finish(&mut reject) == expected, "{order:?}");
        rejected.sort();
        assert_eq!(rejected, [&*copies[1].0, &*copies[2].0]);
    }
}
