-- What a region learns from, and what it then makes of its detections.

alter table example
    drop constraint example_kind_check,
    add check (kind in ('added', 'confirmed', 'rejected', 'duplicate', 'standing'));

create table sign_picture (
    source_id integer not null references source on delete cascade,
    region_id integer not null references region on delete cascade,
    name text not null,
    label text not null,
    blob blob_key not null,
    primary key (source_id, name)
);
create index on sign_picture (region_id);
create index on sign_picture (blob);
create trigger track_blob after insert or delete or update of blob on sign_picture
for each row execute function track_blob();
call watch('sign_picture');
call journal('sign_picture', 'name', 'source_id');

-- Whether a sign's label says more than that it is a sign.
create function is_sign_type(label text) returns boolean language sql immutable parallel safe as $$
    select label !~* '^$|traffic.?sign|^((road|street).?)?sign(s|board)?$'
$$;

-- A new label and score for a detection, which keeps its id. A score of 0 drops it.
create table revision (
    result_id bigint not null references result on delete cascade,
    detection_id bigint not null references detection on delete cascade,
    label text not null,
    score float4,
    primary key (detection_id, result_id)
);
create index on revision (result_id);
call journal('revision');

-- A revision changes the uid, so that whatever read the detection is stale.
create or replace view current_detection as
select
    id, image_id, source_id, detection.result_id, uid || concat(revised.label, revised.score) as uid, class,
    coalesce(revised.label, detection.label) as label, coalesce(revised.score, detection.score) as score, box, outline
from detection
left join revision revised
    on revised.detection_id = detection.id and exists (select from unit where unit.result_id = revised.result_id)
where (detection.result_id is null or exists (select from unit where unit.result_id = detection.result_id))
  and (revised.score is distinct from 0 or source_id is not null);

create or replace view public.detections as
select
    detection.id, region.name as region, image.id as image_id, image.name as image, image.captured_at,
    detection.class, coalesce(revised.label, detection.label) as label, coalesce(revised.score, detection.score) as score,
    (box[1] * image.width)::float4 as left_px, (box[2] * image.height)::float4 as top_px,
    (box[3] * image.width)::float4 as right_px, (box[4] * image.height)::float4 as bottom_px,
    case when source.id is null then 'model' when source.kind = 'mapillary' then 'mapillary' else 'file' end as origin,
    detection.source_id, sighting.object_id, image.author, image.licence, image.geom, detection.attributes
from detection
join image on image.id = detection.image_id
join region on region.id = image.region_id
left join source on source.id = detection.source_id
left join sighting on sighting.detection_id = detection.id
left join revision revised
    on revised.detection_id = detection.id and exists (select from unit where unit.published_id = revised.result_id)
where (detection.result_id is null or exists (select from unit where unit.published_id = detection.result_id))
  and (revised.score is distinct from 0 or source.id is not null);
