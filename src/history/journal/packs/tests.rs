//! The packs by themselves. `FUZZ_ROUNDS` and `FUZZ_SEED` make the fuzzing run longer and elsewhere.

use std::fs;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use xxhash_rust::xxh3::xxh3_64;

use super::file::{Content, Staged};
use super::*;
use crate::error::Code;
use crate::history::journal::fuzz::{rounds, store_in};

struct Fixture {
    packs: Packs,
    _top: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let top = tempfile::tempdir_in("/dev/shm").unwrap();
        Self { packs: Packs::new(store_in(top.path()).subdir("packs").unwrap()), _top: top }
    }

    fn add(&self, versions: &[(u64, &[u8])]) -> u64 {
        let mut writer = Writer::new(&self.packs).unwrap();
        for (number, bytes) in versions {
            let mut read = |buffer: &mut [u8], at: u64| {
                buffer.copy_from_slice(&bytes[at as usize..][..buffer.len()]);
                Ok(())
            };
            writer.add(Key(*number, 0), std::slice::from_ref(&(0..bytes.len() as u64)), &mut read).unwrap();
        }
        writer.finish().unwrap()
    }

    fn get(&self, number: u64, range: Range<usize>) -> Result<Option<Vec<u8>>> {
        let Some(recipe) = self.packs.recipe(Key(number, 0))? else { return Ok(None) };
        let mut bytes = vec![1; range.len()];
        self.packs.read(&recipe, &mut bytes, range.start as u64).map(|()| Some(bytes))
    }

    fn holds(&self, number: u64, bytes: &[u8]) -> bool {
        self.get(number, 0..bytes.len()).is_ok_and(|found| found.as_deref() == Some(bytes))
    }

    fn forget_index(&self) {
        *self.packs.index.write() = None;
    }

    fn files(&self) -> Vec<std::path::PathBuf> {
        let names = self.packs.dir.list().unwrap().into_iter().filter(|name| name.ends_with(".pack"));
        names.map(|name| self.packs.dir.path().join(name)).collect()
    }

    fn size(&self) -> u64 {
        self.files().iter().map(|path| path.metadata().unwrap().len()).sum()
    }
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

#[test]
fn any_range_reads_as_it_was_added() {
    let (fixture, mut rng) = (Fixture::new(), TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let bytes = [noise(1, 700_000), vec![0; 300_000], b"text\n".repeat(50_000), vec![0; 100_000]].concat();
    assert!(fixture.add(&[(1, &bytes)]) < 750_000);
    fixture.forget_index();
    assert!(fixture.holds(1, &bytes));
    for _ in 0..100 {
        let start = rng.random_range(0..bytes.len());
        let range = start..rng.random_range(start..bytes.len().min(start + 200_000));
        assert!(fixture.get(1, range.clone()).unwrap().unwrap() == bytes[range]);
    }
}

#[test]
fn a_copy_costs_no_chunk_and_an_insertion_costs_few() {
    let (fixture, mut bytes) = (Fixture::new(), noise(1, 2 << 20));
    fixture.add(&[(1, &bytes)]);
    assert!(fixture.add(&[(2, &bytes)]) < 200);
    bytes.splice(1000..1000, *b"one more line\n");
    assert!(fixture.add(&[(3, &bytes)]) < 80_000);
    assert!(fixture.holds(3, &bytes));
}

#[test]
fn a_sweep_frees_what_only_the_others_needed_and_joins_small_packs() {
    let fixture = Fixture::new();
    let version = |number| [noise(0, 200_000), noise(number, 20_000)].concat();
    (1..=100).for_each(|number| _ = fixture.add(&[(number, &version(number))]));
    let size = fixture.size();
    fixture.packs.sweep(&|key| key.0 % 2 == 0, true).unwrap();
    assert!(fixture.size() < size * 6 / 10 && fixture.files().len() < 5);
    for _ in 0..2 {
        assert!((1..=100).all(|number| fixture.holds(number, &version(number)) == (number % 2 == 0)));
        fixture.forget_index();
    }
    fixture.packs.sweep(&|_| false, true).unwrap();
    assert_eq!(fixture.size(), 0);
}

#[test]
fn new_content_does_not_rest_on_a_rotten_chunk_but_heals_it() {
    let (fixture, bytes) = (Fixture::new(), noise(1, 100_000));
    fixture.add(&[(1, &bytes)]);
    let mut pack = fs::read(&fixture.files()[0]).unwrap();
    pack[50_000] ^= 1;
    fs::write(&fixture.files()[0], pack).unwrap();
    assert_eq!(fixture.get(1, 0..bytes.len()).unwrap_err().code, Code::StoreDamaged);
    fixture.add(&[(2, &bytes)]);
    fixture.packs.sweep(&|_| true, true).unwrap();
    assert!(fixture.holds(1, &bytes) && fixture.holds(2, &bytes));
}

#[test]
fn whichever_byte_of_a_pack_is_flipped_at_most_one_pre_image_is_lost_and_none_is_wrong() {
    let (fixture, versions) = (Fixture::new(), [noise(1, 100), b"text ".repeat(100)]);
    fixture.add(&[(0, &versions[0]), (1, &versions[1])]);
    let path = fixture.files().remove(0);
    let pack = fs::read(&path).unwrap();
    for at in 0..pack.len() {
        let mut flipped = pack.clone();
        flipped[at] ^= 1 << (at % 8);
        fs::write(&path, flipped).unwrap();
        fixture.forget_index();
        let read = [0, 1].map(|number| fixture.get(number as u64, 0..versions[number].len()));
        assert!(read.iter().any(Result::is_ok), "byte {at}");
        for (read, version) in read.into_iter().zip(&versions) {
            assert!(read.map_or_else(|error| error.code == Code::StoreDamaged, |it| it.as_ref() == Some(version)));
        }
    }
}

/// The tables and recipes get valid checksums, or this would test only those.
#[test]
fn no_forged_pack_makes_a_reader_panic() {
    let mutate = |bytes: &mut [u8], rng: &mut TestRng| {
        for _ in 0..rng.random_range(1..4) {
            bytes[rng.random_range(0..bytes.len())] = [0, 1, 0x7f, 0xff, rng.random()][rng.random_range(0..5)];
        }
    };
    let (mut accepted, mut refused) = (0, 0);
    for (round, mut rng) in rounds(2000) {
        let fixture = Fixture::new();
        let chunk = b"chunk ".repeat(20);
        let piece = |offset| Piece { offset, length: chunk.len() as u32, id: Id::of(&chunk) };
        let last = [300, u64::MAX - 200, i64::MAX as u64][rng.random_range(0..3)];
        let mut recipe = postcard::to_stdvec(&Recipe(vec![piece(0), piece(150), piece(last)])).unwrap();
        let forged = rng.random_range(0..4);
        if forged == 0 {
            mutate(&mut recipe, &mut rng);
        }
        let mut staged = Staged::create(&fixture.packs.dir).unwrap();
        for object in [&chunk, &recipe] {
            staged.add_object(Id::of(object), &zstd::bulk::compress(object, 0).unwrap()).unwrap();
        }
        staged.add_content(Key(1, 0), Content { recipe: Id::of(&recipe), cost: 0 });
        fixture.packs.publish(staged).unwrap();

        let path = fixture.files().remove(0);
        let mut pack = fs::read(&path).unwrap();
        let end = pack.len() - 32;
        let length = u64::from_le_bytes(*pack[end..].first_chunk().unwrap()) as usize;
        if forged == 1 {
            mutate(&mut pack[end - length..end], &mut rng);
            let checksum = xxh3_64(&pack[end - length..end]);
            pack[end + 8..end + 16].copy_from_slice(&checksum.to_le_bytes());
            pack[end - 2 * length] ^= 0xff;
        } else if forged == 2 {
            mutate(&mut pack, &mut rng);
        } else if forged == 3 {
            pack.truncate(rng.random_range(0..pack.len()));
        }
        fs::write(&path, pack).unwrap();
        fixture.forget_index();

        let exercise = std::panic::AssertUnwindSafe(|| {
            let is_read = matches!(fixture.get(1, 0..500), Ok(Some(_)));
            fixture.packs.flawed().unwrap();
            fixture.add(&[(2, &chunk)]);
            fixture.packs.sweep(&|_| true, true).unwrap();
            assert!(fixture.holds(2, &chunk));
            is_read
        });
        match std::panic::catch_unwind(exercise) {
            Ok(true) => accepted += 1,
            Ok(false) => refused += 1,
            Err(_) => panic!("FUZZ_SEED={round} panics"),
        }
    }
    assert!(accepted + refused < 100 || accepted.min(refused) > (accepted + refused) / 20, "{accepted}, {refused}");
}
