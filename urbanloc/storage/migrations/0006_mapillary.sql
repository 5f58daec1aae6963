-- That an image was searched for objects of some classes, by a source or by a model, even if none was found.
create table inspection (
    image_id bigint not null references image on delete cascade,
    source_id integer references source on delete cascade,
    result_id bigint references result on delete cascade,
    classes text[] not null,
    unique (image_id, source_id),
    check ((source_id is null) <> (result_id is null))
);
create index on inspection (source_id);
create index on inspection (result_id);

create view current_inspection as
select * from inspection
where result_id is null or exists (select from unit where unit.result_id = inspection.result_id);

-- A coverage tile as last read. Its content is in `listed_image`.
create table listed_tile (
    source_id integer not null references source on delete cascade,
    tile text not null,
    etag text,
    digest text not null,
    fresh_until timestamptz, -- Set until the whole listing has ended, so that a resumed one skips this tile.
    primary key (source_id, tile)
);

-- What Mapillary says there is. Whatever is neither in `image` nor set aside has yet to be fetched.
create table listed_image (
    source_id integer not null references source on delete cascade,
    uid text not null,
    tile text not null,
    captured_at timestamptz,
    organization text,
    creator text[], -- User name and id, once known.
    set_aside text,
    has_detections boolean not null default false, -- Of any kind, street objects or not.
    outdated boolean not null default false, -- Mapillary now has something that the stored image lacks.
    primary key (source_id, uid)
);
create index on listed_image (source_id, tile);
