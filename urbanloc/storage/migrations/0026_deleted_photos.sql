-- Photos that were deleted for good. No ingest or rollback brings one back, though its file may still be there.

create table deleted_photo (
    region_id integer not null references region on delete cascade,
    uid text not null,
    name text not null,
    captured_at timestamptz, -- With its name, this knows the photo again after its tags are edited.
    primary key (region_id, uid)
);
create index on deleted_photo (region_id, name);
