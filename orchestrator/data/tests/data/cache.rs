//! Tables that are parsed once, and then mapped.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::support::*;

const TABLE: &str = "Results\n\nname,x,colour,note,y\np,1,red,\"a\nb\",cat\nq,2,blue,c,dog\n";
const DATA: &str =
    "train = { path = 't.csv', target = 'y', id = 'name', categorical = 'colour', text = 'note' }";

fn caching() -> Case {
    let mut case = Case::new().with("t.csv", TABLE);
    case.cache.least_bytes = 0;
    case
}

/// Each entry's file of features.
fn entries(case: &Case) -> Vec<PathBuf> {
    let folders = fs::read_dir(&case.cache.folder).unwrap();
    folders.map(|it| it.unwrap().path().join("features")).filter(|it| it.exists()).collect()
}

#[test]
fn a_cached_table_is_parsed_once_and_gives_what_it_gave() {
    let (case, plain) = (caching(), Case::new().with("t.csv", TABLE).open(DATA));
    let opened = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| case.open(DATA))).map(|it| it.join().unwrap())
    });
    let [entry] = &entries(&case)[..] else { panic!("{:?}", entries(&case)) };
    let written = entry.metadata().unwrap();
    for data in opened.iter().chain([&case.open(&DATA.replace(" }", ", limit = 2 }"))]) {
        assert_eq!(inputs(data, "train"), [1.0, 0.0, 1.0, 2.0, 1.0, 0.0]);
        assert_eq!(texts(data, "train", "note"), ["a\nb", "c"]);
        assert_eq!(data.splits["train"].fingerprint(), plain.splits["train"].fingerprint());
        assert_noted(data, "Results");
    }
    let now = entry.metadata().unwrap();
    assert_eq!((now.ctime(), now.ctime_nsec()), (written.ctime(), written.ctime_nsec()));
}

#[test]
fn a_changed_file_and_a_damaged_or_deleted_cache_are_noticed() {
    let case = caching();
    let (before, time) =
        (case.open(DATA), case.path("t.csv").metadata().unwrap().modified().unwrap());
    // As long as before, and with its old date.
    fs::write(case.path("new.csv"), TABLE.replace("p,1", "p,7")).unwrap();
    fs::File::open(case.path("new.csv")).unwrap().set_modified(time).unwrap();
    fs::rename(case.path("new.csv"), case.path("t.csv")).unwrap();
    assert_eq!(inputs(&case.open(DATA), "train")[0], 7.0);
    assert_eq!((inputs(&before, "train")[0], entries(&case).len()), (1.0, 1));

    fs::write(&entries(&case)[0], "cut").unwrap();
    let mapped = case.open(DATA);
    fs::remove_dir_all(&case.cache.folder).unwrap();
    assert_eq!(inputs(&mapped, "train"), inputs(&case.open(DATA), "train"));
    assert_eq!(inputs(&mapped, "train")[0], 7.0);
}

#[test]
fn the_cache_keeps_to_its_bound_and_forgets_files_that_are_gone() {
    let table = format!("x,y\n{}", "1,0\n".repeat(1000));
    let mut case = ["a", "b", "c"].iter().fold(caching(), |case, name| case.with(name, &table));
    // An entry has 12 bytes a row, and a little more.
    case.cache.most_bytes = 30_000;
    let open = |name| case.open(&format!("train = {{ path = '{name}', target = 'y' }}"));
    let source =
        |entry: &PathBuf| fs::read_to_string(entry.with_file_name("sources.json")).unwrap();
    let has = |name| entries(&case).iter().any(|it| source(it).ends_with(&format!("/{name}\"]")));
    ["a", "b", "a", "c"].into_iter().for_each(|name| drop(open(name)));
    assert_eq!(["a", "b", "c"].map(has), [true, false, true]);
    fs::remove_file(case.path("c")).unwrap();
    open("b");
    assert_eq!(["a", "b", "c"].map(has), [true, true, false]);
}

#[test]
fn without_room_in_the_cache_a_table_is_read_into_memory_with_a_warning() {
    let (mut small, blocked) = (caching(), caching().with("cache", "a file"));
    small.cache.most_bytes = 10;
    for (case, why) in [(small, "ORCHESTRATOR_DATA_CACHE_GIB"), (blocked, "Not a directory")] {
        let data = case.open(DATA);
        assert_eq!(targets(&data, "train"), [0.0, 1.0]);
        assert!(data.warnings[0].contains("can't be cached") && data.warnings[0].contains(why));
    }
}
