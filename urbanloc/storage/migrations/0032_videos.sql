-- The videos whose frames are photos of a source, so that one which is unchanged, moved or copied is not decoded again.

create table video (
    id bigint generated always as identity primary key,
    source_id integer not null references source on delete cascade,
    name text not null,
    uid text not null, -- A hash of its pictures, from which those of its frames are made.
    stamp text not null, -- Changes when the file, its tracks or its options do.
    frames integer not null,
    unique (source_id, name)
);
create index on video (uid);
call journal('video', 'id');

-- Videos and tracks were passed over until now, so the next refresh must look at the folders again.
update source set reading = null where kind = 'photos';
