-- When Mapillary was last asked about all of a source's images. Null where the next reading has to ask.
alter table source add checked_at timestamptz;

-- A listed image that has yet to be fetched now counts as outdated too, so a refresh finds it without a scan.
create index on listed_image (source_id) where outdated;

-- Whether a row is of a source, and of one of `images` unless that is null. While a source is being filled, the
-- statistics say that it is small, so the sum keeps the planner from scanning all its rows for each batch of images.
create function of_source(source_id integer, image_id bigint, source integer, images bigint[]) returns boolean
language sql immutable as $$
    select case when images is null then source_id = source else image_id = any(images) and source_id + 0 = source end
$$;
