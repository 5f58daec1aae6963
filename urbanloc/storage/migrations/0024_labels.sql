-- A label stays with the pixels that it was drawn on, when another photo takes the name of its file.

alter table image add is_superseded boolean not null default false; -- Whether its name now belongs to another photo.
update image set is_superseded = true
from source
where source.id = image.source_id and source.kind = 'photos'
  and exists (select from image later where (later.source_id, later.name) = (image.source_id, image.name) and later.id > image.id);

alter table inspection
    add entry jsonb, -- The `file_name` in a label file, and the photo's path and size when the two were linked.
    add is_retired boolean not null default false; -- Whether that entry has passed to a newer photo. The labels stay.

alter table detection add attributes jsonb; -- As the label file gives them.

create or replace view public.detections as
select
    detection.id, region.name as region, image.id as image_id, image.name as image, image.captured_at,
    detection.class, detection.label, detection.score,
    (box[1] * image.width)::float4 as left_px, (box[2] * image.height)::float4 as top_px,
    (box[3] * image.width)::float4 as right_px, (box[4] * image.height)::float4 as bottom_px,
    case when source.id is null then 'model' when source.kind = 'mapillary' then 'mapillary' else 'file' end as origin,
    detection.source_id, sighting.object_id, image.author, image.licence, image.geom, detection.attributes
from detection
join image on image.id = detection.image_id
join region on region.id = image.region_id
left join source on source.id = detection.source_id
left join sighting on sighting.detection_id = detection.id
where detection.result_id is null or exists (select from unit where unit.published_id = detection.result_id);

comment on column public.detections.attributes is 'The attributes of the annotation in its label file.';
