-- plan --
-- The model looks only for the classes that no source has searched a photo for. `classes` is absent if that is all.
with labelled as (
    select image_id, array_agg(class) as classes
    from inspection
    join image on image.id = image_id, unnest(classes) as class
    where region_id = %(region)s and inspection.source_id is not null and class = any(%(classes)s::text[])
    group by image_id
)
select id as image_id,
    jsonb_strip_nulls(jsonb_build_object(
        'pixels', md5(blob || case when camera_model = 'EQUIRECTANGULAR' then camera_params::text else '' end),
        'classes', (select jsonb_agg(class) from unnest(%(classes)s::text[]) as class where class <> all(classes))
    )) as inputs
from image
left join labelled on labelled.image_id = image.id
where region_id = %(region)s and blob is not null and x is not null and %(detector)s <> 'none'
  and not coalesce(classes @> %(classes)s::text[], false);

-- latest_summary --
select summary
from unit
join result on result.id = unit.result_id
where region_id = %(region)s and stage = 'detect' and wanted = built_from
limit 1;
